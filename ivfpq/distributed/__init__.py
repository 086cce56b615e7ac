"""An index in shards, on a Dask cluster. See docs/distributed.md."""

from typing import TYPE_CHECKING

from ivfpq.extras import require

if not TYPE_CHECKING:
    require("distributed", "dask", "ivfpq.distributed")

from ivfpq.distributed._index import ShardedIndex

__all__ = ["ShardedIndex"]
