"""Sizes at which the work changes its route, but not its answer. They were tuned by measurement.

Modules read them as `_thresholds.NAME`, so that a test can send a small input down the route of a large one.
"""

# Rows × terms up to which a problem is held in one block, and refined to the limit of float64.
SMALL_CELLS = 1_200_000
# The rows on which unknowns are first searched, and up to which they are refined in double-double.
SEARCHED_ROWS = 2**11
REFINED_ROWS = 2**14
# The most rows in a block.
BLOCK_ROWS = 2**19
# The rows in the sample that shifts, scales and first guesses come from.
SAMPLE_ROWS = 251
# A table on this machine with no more cells is read into memory.
HELD_CELLS = 2**22
# What a block on a GPU may take, however small x is.
DEVICE_BLOCK_BYTES = 2**29
# Seconds of work before a progress bar is shown.
PROGRESS_DELAY = 2.0
# Parsed columns beyond this size go to disk.
SPOOLED_BYTES = 2**27
# Of a text file, that are parsed at once.
CHUNK_BYTES = 2**22
# Of a text file, that make one task for a thread or a worker.
STRETCH_BYTES = 2**25
# Of a typed file, that are read at once.
PIECE_CELLS = 2**20
# With so many terms for each entry of a row, sparse sums are the faster.
SPARSITY = 5
# Rows whose median is taken in memory, without and with weights, which need a slower sort.
SORTED_ROWS = {False: 2**20, True: 2**15}
# Matrix entries up to which SGD goes on to the limit of float64.
SMALL_SGD_ENTRIES = 2**18
# Rows whose windows one thread fits at a time.
WINDOW_ROWS = 2**14
# Up to here folds list their rows wherever these lie, as a wide problem needs.
LISTED_FOLD_ROWS = 2**14
# Of the end of a file, in which notes and summaries are looked for. They stay in one chunk.
TAIL_BYTES = 2**16
# With more terms, even a small problem of splines or categories has a banded factor,
BANDED_TERMS = 100
# and with more than these, its covariance is never written out unless it is asked for.
BANDED_ROOT_TERMS = 400
# With more terms, a sparse matrix is screened for a sparse model, and its moments are never summed.
SCREENED_TERMS = 500
# Terms from which the lasso tries coordinate descent before a factor, for dense and for sparse rows.
FACTORED_TERMS = {False: 1000, True: 0}
# With more terms selected by screening, their coefficients are refined by iteration.
REFINED_TERMS = 1000
# With more terms and rows, only the leading principal components are found at first.
ALL_COMPONENTS = 100
# With so many more terms selected than there are rows, an elastic net is solved in its dual form.
DUAL_NET_TERMS = 150
# From so many targets with their own gaps, sigma or bounds, they are solved together.
BATCHED_TARGETS = 8
