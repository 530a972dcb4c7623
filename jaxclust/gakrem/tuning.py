"""The numbers that steer GAKREM's search, each with its reason."""

# Starts.
N_SEEDINGS = 2
"""Generations of fresh starts. Two give each k of the first range a start in more than one view."""
SEEDING_POWER = 1.3
"""Starts lie closer together at small k, since one more component changes more there."""
FIRST_RANGE, FIRST_RANGE_UNDER_CAP = 16, 64
"""The largest k at first. A pass costs by its slots, and most tables need fewer than sixteen."""
FEW_MODELS = 4
"""More covariance models than this are not met by chance, so the leaders try each in turn."""

# Children.
PRESSURE = 0.35
"""Each rank is so much less likely to be a parent. The best three have seven children in ten."""
RECIPES = ((0.27, "add"), (0.20, "remove"), (0.33, "remove add"), (0.20, "cross"))
"""Each kind of child, with its share. Moving a component is what gets out of a local optimum."""
REMODEL_RECIPES = ((0.12, "remodel"), (0.08, "remodel add"), (0.08, "remodel remove"))
"""The further kinds among several models. A simpler model often wants one component more."""
REMODEL_DECAY = 0.4
"""A model that differs by one more step is this much less likely to be tried."""
LEAST_TEMPERATURE, TEMPERATURE_RANGE = 0.05, 40
"""Some children follow the heuristics closely, and others choose almost at random."""
DROP_SHARE = INSERT_SHARE = 0.25
"""The removals that are no merge, and the additions that are no split. They serve outliers."""
SPLIT_KINDS = (0.3, 0.55, 0.8)
"""Where the shares of the splits end: along the main axis in the user's units, in standardised
units, and along a random one. The rest make a core and a halo."""
SPLIT_OFFSET, SPLIT_CONTRAST = 0.85, 0.7
"""The halves of a Gaussian lie 0.8 deviations from its mean, and those of a flat bar 0.87. A core
and a halo get a variance this much below and above that of the whole."""
N_PROBES = 32
"""The rows among which an inserted component takes the worst explained, a rare one at 3%."""

# Evaluation.
HORIZON = 4
"""The extrapolation looks this many times as far as a candidate has come: the paper's 20 for 5."""
SEARCH_GAIN, FINAL_GAIN = 0.02, 2e-4
"""In total log-likelihood, the gain of a step at which EM stops: far below BIC's price of one
parameter in the search, and below the digits that are reported at its end."""
SEARCH_ROUNDS, FINAL_ROUNDS = 20, 400
"""The most rounds in one generation. A survivor that needs more gets them through its children."""
N_FINALISTS = 3
"""The members that are converged at the end, since the search leaves close rivals unordered."""
ROWS_PER_COMPONENT = 3
"""With nearly a component for each row, even a shared covariance would collapse."""
CHANCE_COPIES = 1.25
"""Rounded measurements repeat about this often by chance, which is not discounted."""
OUTLYING = 30
"""In mean distances from the median. A row so far out takes a component under any model."""

# The end.
PROGRESS = 0.5
"""In total log-likelihood, the least gain that counts as progress. It is 1 in BIC."""
PATIENCE, REVIEW_PATIENCE, COMPONENTS_PER_PATIENCE = 4, 2, 8
"""Generations without progress: two more for the reviews of k - 1 and k + 1, and more with k,
which leaves more places where a better child could be."""
MAX_GENERATIONS = 500
"""A default limit that only a search over hundreds of components comes near."""

# Many rows.
FEW_ROWS = 2**17
"""Up to here, a search on all rows is quicker than one on samples with a finish."""
SAMPLE_SIZES = (2**13, 2**16, 2**19)
"""Each is eight times the last, so that all earlier samples cost a seventh of it."""
ROWS_PER_PARAMETER = 4
"""A sample has at least so many rows for each parameter of one component."""
MOST_IMPORTANCE = 100.0
"""An odd row is at most so much likelier to be sampled, so that outliers cannot fill a sample."""
FINISH_HORIZON = 10
"""A finalist on all rows is given up when this many steps like its last would not make it win."""
FINISHING_SHARE = 0.2
"""The share of ``max_time`` that is kept for converging the finalists."""

# As published.
PUBLISHED_MUTATION = 0.15
"""The paper's probability of a mutation."""
PUBLISHED_PRESSURE, PUBLISHED_PATIENCE = 0.15, 30
"""Children that start afresh seldom beat their parents, so they need more variety and time."""
