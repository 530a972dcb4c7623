"""The numbers that steer k-means, each with its reason."""

TOL = 1e-7
"""The share of the inertia that a step has to save. Float32 resolves no smaller one."""
SEARCH_TOL = 1e-5
"""The same while candidates are compared, which is a twentieth of ``PROGRESS``."""
PROGRESS = 2e-4
"""The share of the inertia that a generation has to save. A better placed centre saves more."""
PATIENCE = 4
"""Generations without progress. With so many, every seed finds the optimum of the SIPU sets."""
MOST_GENERATIONS = 1000
"""A search that keeps gaining a little still ends."""
HORIZON = 30
"""A candidate is given up when this many steps like its last would not make it the best."""
ROUND_STEPS, SEARCH_ROUND_STEPS = 16, 4
"""The steps between two passes that measure the inertia. A search looks sooner, to drop losers."""
MOST_MOVED, CENTERS_PER_MOVE = 8, 6
"""A child moves at most so many centres, and one in so many. With more, one bad move spoils it."""
LEAST_TEMPERATURE, TEMPERATURE_RANGE = 0.03, 30
"""Some children move the least useful centre, and others one that is chosen almost at random."""
SEARCH_ROWS, SEARCH_ROWS_PER_CENTER = 2**14, 256
"""A sample this large puts each centre within a sixteenth of its cluster's deviation."""
SEEDING_ROWS, SEEDING_ROWS_PER_CENTER = 1024, 64
"""Enough for k-means++ to see a cluster of a tenth of the mean size."""
MOST_IMPORTANCE = 1e4
"""A far row is at most so much likelier to be sampled, so that one cannot displace all others."""
STREAM_ROWS = 2**17
"""The sample that a stream is searched on. Its centres leave few passes to make over all rows."""
