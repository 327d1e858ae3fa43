"""The console's pages, one module for each section. `drift.py` is a short one to start with.

To add a page:

1. Write a module here with `routes(server)`. Its handler returns `page(ctx, "NAME.html", ...)`,
   and a route with a `menu` entry appears in the sidebar.
2. Write `templates/NAME.html`, extending `base.html`.
3. Add the module to `PAGES`.
"""

from riskstream.web.console.pages import (
    case_forms,
    changes,
    decision,
    drift,
    entity,
    experiments,
    flow_tests,
    impairments,
    lists,
    managed_list,
    models,
    overview,
    reports,
    reviews,
    rules,
    search,
    sign_in,
    single_sign_on,
    tables,
    tuning,
    webhooks,
)

PAGES = (
    *(case_forms, entity),
    *(sign_in, single_sign_on, impairments, managed_list, tables, flow_tests),
    *(overview, search, decision, reviews, reports, drift, models),
    *(rules, lists, tuning, experiments, changes, webhooks),
)
"""In the sidebar's order."""
