"""The numbers that steer directed segmentation, each with its reason."""

MAX_GENERATIONS, PATIENCE = 16, 8
"""The defaults. They score as well as 10000 random trials do, in less time."""
N_SEEDINGS = 3
"""Generations of random subsets, so that every size has good parents before any are bred."""
N_SURVIVORS, SURVIVORS_PER_SIZE = 48, 8
"""Every size keeps a few survivors, since the best size is often not the early leader's."""
PRESSURE = 0.08
"""Each rank is so much less likely to be a parent. A donor's ranks are four times flatter."""
INSERT_SHARE, DELETE_SHARE = 0.15, 0.1
"""The children that gain and that lose a centroid. Most move one, which changes a table least."""
DONOR_SHARE = 0.2
"""The new centroids that come from another member, which is the search's crossover."""
SHORTEST_MOVE = 0.15
"""As a share of the way to a random row. A shorter move would mostly end at the same row."""
POOL_ROWS = 256
"""The rows, drawn anew in each generation, that a moved centroid can land on."""
N_FINALISTS = 4
"""The members that are counted again on all rows, since a sample leaves close ones unordered."""
SAMPLE_ROWS, SAMPLE_ROWS_PER_CLASS = 4096, 64
"""The search's sample. It knows a region's share of the rows to within a hundredth."""
STREAM_ROWS = 2**18
"""The rows of a stream that stand in for all. They give a share to within a thousandth."""

N_ASCENT_STEPS, LEARNING_RATE = 150, 0.05
"""Adam's steps in a refinement. Together they can move a centroid by a few mean margins."""
TEMPERATURES, COOLING = (0.5, 0.15, 0.05), 0.1
"""As shares of the rows' mean margin. A hot ascent moves far, and a cold one keeps the borders
that were found. Each cools to a tenth, where the soft table is nearly the hard one."""
