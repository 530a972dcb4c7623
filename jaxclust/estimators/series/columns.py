"""Where the pickles of version 0.1 look for the class of ``MetafeatureTransformer.columns_``."""

from jaxclust.series.columns import Columns

__all__ = ["Columns"]
