"""The numbers that steer the fitting of mixtures, each with its reason."""

# Stopping.
ROUND = 5
"""The steps over which progress is judged, and between two looks at who is ahead. The paper's."""
TOL = 1e-7
"""The default gain in mean log-likelihood at which EM stops. Float32 resolves no smaller one."""
COARSE_TOL = 5e-5
"""Above this, the gain of a single step stands clear of float32's noise, and decides alone."""
EARLY_TOL = 1e-3
"""The gain at which EM has slowed down and may start to overfit. scikit-learn stops here."""
HORIZON = 200
"""A start is given up when this many steps like its last would not make it the best. EM can
cross a plateau for about that long."""
SAME_SCORE = 2e-6
"""Starts within this share of each other's score have found the same clusters, and the first wins.
Otherwise rounding would choose among their orders of the components, differently on each device."""
SWEEP_GAIN, MOST_SWEEPS = 3e-5, 30
"""Where an iterative M-step ends, in mean log-likelihood. The next one goes on from there."""

# Starts.
N_INIT = 8
"""Two starts or more in each view of the rows, and one that cuts between tied values."""
KMEANS_STEPS, MOST_KMEANS_STEPS = 3, 30
"""Lloyd steps before EM: the paper's for a search, and near convergence where k is given."""
START_ROWS_PER_COLUMN = 8
"""For each component. With fewer rows, a start's covariances fit them too closely to move."""
TIE_STRETCH = 30
"""How much longer a column of equal values is made, so that k-means cuts it before any other."""
TIE_CHANCES, MOST_TIE_COLUMNS = 1.5, 16
"""What a start that parts a yes/no column is worth, in units of ``ranking.chance``. With less it
loses to splits of noise. With more, or if it grew with the columns for ever, it beats clusters."""
STREAM_ROWS, STREAM_ROWS_PER_COMPONENT = 2**17, 256
"""The sample that a stream's starts are compared on. Its winner leaves few passes over all rows."""
LOST_WEIGHT = 0.1
"""Below this share of the mean weight, a component with too few rows has lost its cluster."""

# Collapse, where different k are compared.
MOST_COLLAPSES = 2
"""A real cluster needs the pooled variance once. A spike widens, shrinks and needs it again."""
TIED_VARIANCE = 0.125
"""In squared recording steps. Below this, about nine rows in ten have the same value."""
COARSE_VARIANCE = 4
"""In squared recording steps. A grid explains ties among rows whose pooled variance is below it."""
POINT_MASS_SHARE, POINT_MASS_ROWS = 0.05, 20
"""So many rows with one value in a column are a point mass, such as exact zeros, and no spike."""
