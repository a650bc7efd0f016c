"""Pipeline stages, one module for each stage or family. Importing declares them."""

from aggpipe.stages import (  # noqa: F401
    buckets,
    densify,
    facet,
    find_projection,
    geo_near,
    graph_lookup,
    group,
    lookup,
    match,
    paging,
    project,
    redact,
    server_only,
    sort,
    union,
    unwind,
    window_fields,
    writes,
)
