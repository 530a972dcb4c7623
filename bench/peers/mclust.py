"""mclust in an R process that stays up, so that timings leave out R's start and reading files."""

import shutil
import subprocess
from typing import NamedTuple

import numpy as np

_SERVER = """
suppressMessages(library(mclust))
requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1))) {
    cat(eval(parse(text = line)), "\\n")
    flush(stdout())
}
"""


class Fit(NamedTuple):
    k: int
    model: str
    bic: float
    labels: np.ndarray


def is_installed():
    check = ["Rscript", "-e", "library(mclust)"]
    return shutil.which("Rscript") and subprocess.run(check, capture_output=True).returncode == 0


class Mclust(subprocess.Popen):
    def __init__(self):
        pipe = subprocess.PIPE
        super().__init__(["Rscript", "-e", _SERVER], stdin=pipe, stdout=pipe, text=True)

    def ask(self, code):
        """The words of the value of one line of R."""
        print(code, file=self.stdin, flush=True)
        return self.stdout.readline().split()

    def load(self, X):
        """Make ``X`` the table that R knows under that name."""
        cells = " ".join(map(repr, X.T.ravel().tolist()))
        self.ask(f'X <- matrix(scan(text = "{cells}", quiet = TRUE), {len(X)}); 0')

    def fit(self, max_k, *, full):
        """The best BIC over k, for full covariances or over all models."""
        names = 'if (ncol(X) > 1) "VVV" else "V"' if full else "NULL"
        k, model, bic, *labels = self.ask(
            f"set.seed(0); m <- Mclust(X, 1:{max_k}, {names}, verbose = FALSE); "
            'if (is.null(m)) c(0, "none", "nan") else c(m$G, m$modelName, -m$bic, m$classification)'
        )
        return Fit(int(k), model, float(bic), np.array(labels, int))
