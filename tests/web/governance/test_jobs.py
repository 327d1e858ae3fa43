import asyncio

from riskstream.web.governance.draft_effects import backtest_draft
from riskstream.web.governance.jobs import JobRunner
from riskstream.web.governance.list_edits import plan_list_edit
from riskstream.web.governance.project_files import ProjectFiles
from tests.support.payments import PROJECT
from tests.support.program import write_project


def test_the_child_process_imports_nothing_from_the_project_folder(tmp_path, monkeypatch):
    write_project(tmp_path, PROJECT)
    (tmp_path / "msgspec.py").write_text("raise ImportError('this is a script of the user')\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    edit = plan_list_edit(ProjectFiles.read(tmp_path), "shops", ["s1"], [], is_new=True)
    assert asyncio.run(backtest_draft(JobRunner(tmp_path), edit)) == []
