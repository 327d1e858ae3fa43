"""The project file, riskstream.yaml: what it defines, and how it is read and checked.

Start with `model.py`, which holds the result with `windows.py`. `loader.py` reads the file through
`settings.py`, with a module in `sections/` or `model_settings/` for each part of it. `watcher.py`
reloads it while a process runs.
"""
