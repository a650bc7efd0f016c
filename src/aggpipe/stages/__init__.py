"""Pipeline stages, one module for each stage or family. Importing declares them."""

from aggpipe.stages import (  # noqa: F401
    buckets,
    densify,
    facet,
    find_projection,
    fusion,
    geo_near,
    graph_lookup,
    group,
    lookup,
    match,
    paging,
    project,
    redact,
    score,
    server_only,
    sort,
    union,
    unwind,
    window_fields,
    writes,
)
