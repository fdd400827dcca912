"""Seeded formulas, each written for R and for patsy, and a table to try them on.

`python -m tests.tables.generated` needs Rscript, and renews R's answers in `r_columns.json`.
"""

import itertools
import json
import random
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

STORED = Path(__file__).with_name("r_columns.json")
_CELLS = list(itertools.product("pq", "rst", (1, 2, 5))) * 20
_STEPS = np.arange(1, len(_CELLS) + 1)
TABLE = pd.DataFrame(_CELLS, columns=["a", "b", "k"]).assign(
    x=(_STEPS * 2**0.5 % 1 * 4 + 0.5).round(3),
    z=(_STEPS * 3**0.5 % 1 * 4 - 2).round(3),
    w=(_STEPS * 7**0.5 % 1 * 3 + 1).round(3),
    ok=_STEPS * 11**0.5 % 1 < 0.5,
    y=np.sin(_STEPS).round(3),
)

# For each column, ways to make it a factor: as R writes it, and as patsy does if that differs.
FACTORS = {
    "a": ["a", ("factor(a)", "C(a)"), "I(a == 'q')", ("relevel(factor(a), 'q')", "C(a)")],
    "b": [
        *("b", "b", ("C(b, contr.sum)", "C(b, Sum)"), ("C(b, contr.helmert)", "C(b, Helmert)")),
        ("C(b, contr.poly)", "C(b, Poly)"),
        ("factor(b, levels=c('t', 'r', 's'))", "C(b, levels=['t', 'r', 's'])"),
        ("I(b %in% c('r', 't'))", "I(b != 's')"),
    ],
    "k": ["k", ("factor(k)", "C(k)"), "I(k != 2)"],
    "ok": ["ok", ("I(!ok)", "I(~ok)"), ("as.numeric(ok)", "I(1 * ok)")],
    "x": [
        *("x", "x", "bs(x, df=4)", ("log(x, 3)", "I(np.log(x) / np.log(3))")),
        ("bs(x, knots=c(2, 3), degree=1)", "bs(x, knots=[2, 3], degree=1)"),
        ("scale(x)", "standardize(x, ddof=1)"),
        ("I(x - mean(x))", "center(x)"),
    ],
    "z": ["z", "I(z > 0)", ("pmax(z, 0, z * z - 1)", "np.maximum(np.maximum(z, 0), z * z - 1)")],
}
ONLY_R = ["poly(w, 2)", "ns(w, df=3)", "poly(w, degree=2, raw=TRUE)", "ns(w, knots=2)"]

CORNERS = """
    a:b; a:b:factor(k); x:a + x:b; 0 + x + x:b; -1 + a:x + b; a*b - a; a + (0 + b); a - 0
    a + b - (b - 1); a/b/x; (a + b)/x; x %in% a; x + b:a + a + b; (x > 3) + a; 0 + ok; ok:x
    bs(x); bs(x, degree=2, df=4); bs(x, df=5, intercept=TRUE); bs(x, 5, Boundary.knots=c(1, 4))
    bs(pmax(z, 0), df=6); ns(x); ns(x, df=4, intercept=TRUE)*a; poly(x)
    ns(x, 3, Boundary.knots=c(1, 4)); ns(pmax(z, 0), df=4); scale(x, FALSE); scale(x, 2, 3)
    scale(x, scale=F); scale(x, center=1); I(x / sd(x)); I(x > median(x))*a; log(base=2, x)
    ifelse(z > 0, log(z), 0); I(x %/% 2); I(z %% -1.5); I(-2^z); I(1.1^3^z); I(k %in% 1:2)
    I(!x > 2 & z > 0); I(ok + ok); I(ok * ok); I(ok == TRUE); I(x & ok); ceiling(x); pmin(x, w, 2)
    factor(k, levels=c(5, 1, 2), labels=c('h', 'l', 'm')); factor(k, c(2, 5, 1)); factor(x > 2)
    factor((x > 2) + (z > 0)); C(b, sum); C(b, helmert); C(b, treatment)
"""
CORNERS = [text.strip() for line in CORNERS.strip().splitlines() for text in line.split(";")]


def condition(rng, depth):
    """A condition with no more parentheses than R needs, and the same for NumPy."""
    if depth and rng.random() < 0.4:
        (a, a_py), (b, b_py) = condition(rng, 0), condition(rng, 0)
        sign, negate = rng.choice("&|"), rng.random() < 0.3
        return f"{a} {sign} {'!' * negate}{b}", f"(({a_py}) {sign} {'~' * negate}({b_py}))"
    text = f"{rng.choice('xw')} {rng.choice(['<', '<=', '>', '>='])} {rng.choice([1.5, 2, 3])}"
    return text, text


def arithmetic(rng, depth):
    """An expression, in which R and Python rank the operators alike."""
    if not depth:
        if rng.random() < 0.5:
            r, python = condition(rng, 1)
            return f"({r})", f"(1.0 * ({python}))"
        text = rng.choice(["x", "z", "w", "-z^2", "2^-z", "(x %% 2)", "w / x"])
        return text, text.replace("^", "**").replace("%%", "%")
    (a, a_py), (b, b_py) = arithmetic(rng, depth - 1), arithmetic(rng, rng.randrange(depth))
    form = rng.choice(["{} + {}", "{} - {}", "{} * {}", "({} - {})", "-({} + {})"])
    return form.format(a, b), form.format(a_py, b_py)


def formula(seed, only_r=False):
    """The right side for R, and for patsy."""
    rng = random.Random(seed)
    chosen = [rng.choice(ways) for ways in rng.sample(list(FACTORS.values()), 3)]
    r, python = arithmetic(rng, 2)
    computed = f"I({r} + w^3)", f"I({python} + w**3)"  # never constant, whatever cancels
    chosen += [rng.choice(ONLY_R) if only_r and rng.random() < 0.5 else computed]
    pairs = [(way, way) if isinstance(way, str) else way for way in chosen]

    def terms(names):
        if len(names) == 1:
            return names[0]
        cut = rng.randrange(1, len(names))
        left, right = terms(names[:cut]), terms(names[cut:])
        forms = ["{0} + {1}", "{0} + {1}", "({0}):({1})", "({0})*({1})", "({0})/({1})"]
        forms += ["({0} + {1})^2", "({0})*({1}) - ({0}):({1})", "{0}*{1}", "{0}:{1}"]
        forms += ["({0}) %in% ({1})", "({0} + {1})^3"] * only_r
        return rng.choice(forms).format(left, right)

    text = " + ".join(
        terms(rng.sample("ABCD", rng.randint(1, 4))) for _ in range(rng.randint(1, 2))
    )
    text = rng.choice(["{}", "{}", "{}", "0 + {}", "{} - 1", "-1 + {} + 1"]).format(text)
    sides = (dict(zip("ABCD", side, strict=True)) for side in zip(*pairs, strict=True))
    texts = (text, text.replace("^", "**"))
    return tuple(t.translate(str.maketrans(side)) for t, side in zip(texts, sides, strict=True))


def fingerprint(x):
    """One number for each column, which any change to its values would move."""
    return np.cos(_STEPS) @ x


_SCRIPT = """
library(splines)
table <- read.csv("table.csv", stringsAsFactors=TRUE)
table$ok <- table$ok == "True"
for (text in readLines("formulas.txt")) {
  x <- model.matrix(as.formula(paste("y ~", text)), table)
  fit <- qr(x)  # The columns to which lm gives a coefficient.
  x <- x[, sort(fit$pivot[seq_len(fit$rank)]), drop=FALSE]
  cat(sprintf("%.10g", cos(seq_len(nrow(x))) %*% x), "\\n")
}
"""


def ask_r(formulas):
    with tempfile.TemporaryDirectory() as folder:
        TABLE.to_csv(Path(folder, "table.csv"), index=False)
        Path(folder, "formulas.txt").write_text("\n".join(formulas) + "\n")
        Path(folder, "script.R").write_text(_SCRIPT)
        lines = subprocess.check_output(["Rscript", "script.R"], cwd=folder, text=True).splitlines()
    return {f: [float(x) for x in line.split()] for f, line in zip(formulas, lines, strict=True)}


if __name__ == "__main__":
    found = ask_r([*CORNERS, *(formula(seed, only_r=True)[0] for seed in range(200))])
    lines = (f"{json.dumps(text)}: {json.dumps(columns)}" for text, columns in found.items())
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
