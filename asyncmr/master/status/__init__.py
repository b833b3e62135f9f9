"""The dashboard, the JSON API and the Prometheus metrics.

A request goes through these steps:

    routes, sign_in                  find the handler, and check the token or the browser's key
    statistics_cache, statistics     bring the totals over the job's ended attempts up to date
    jobs, stages, attempts, workers  make a *document*: plain dicts and lists
    runs, run_graph, rounds, lanes   the same for a run: its stages as a graph, with loops folded
    findings, slowness               add to it, in words, why the job failed, is stuck or is slow
    handlers, pages, metrics         send the document as JSON, as a page or as metrics
    relative_links                   make a page's links work behind a proxy

The rules:

1. It only reads the scheduler's state. The one exception is the button that cancels a job.
2. It runs on the master's event loop, and must not hold it up. Long histories are added up in slices.
3. A page is bounded in size, whatever the number of stages, tasks or workers.
4. Pages and the API are made from the same documents, so they cannot disagree.
5. Names, keys, records and logs come from users, and are always escaped. A page loads nothing from
   elsewhere.
"""
