"""A fit's plots, page and exports, on a regression whose labels look like markup."""

import base64
import os
import re
import shutil
import subprocess
from html import unescape

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from scipy import stats

import jaxpost as jp
from tests.extensions.inflated import Inflated

LABEL = r"<img src=x>$\frac$/[b]"
NAME = f"arm[T.{LABEL}]"


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(5)

    def study(n, effect):
        x, treated = random.normal(size=n), np.arange(n) % 2
        y = 1 + x + effect * treated + random.normal(size=n)
        return pd.DataFrame({"y": y, "x": x, "arm": np.where(treated, LABEL, "-")})

    return study(200, -0.3), study(40, 1.0)


@pytest.fixture(scope="module")
def report(data):
    model = jp.models.Regression("y ~ arm + x", control={"arm": "-"})
    return jp.borrow(model, *data, jp.rules.Radius([0, 0.1, np.inf])).report("arm > 0")


@pytest.fixture
def ax():
    return Figure().subplots()


def test_a_fit_prints_and_exports(report, tmp_path):
    fit, frame = report.fit, report.to_frame()
    assert list(frame.borrowing.unique()) == ["none", "radius", "full"]
    assert frame[["mean", "upper"]].values == pytest.approx(fit.summary()[["mean", "upper"]].values)
    assert NAME in str(fit) and NAME in str(report)
    assert all(
        NAME in unescape(x) and "<img" not in x for x in (fit._repr_html_(), report._repr_html_())
    )
    report.save(tmp_path / "fit.csv")
    assert pd.read_csv(tmp_path / "fit.csv")["sd"].values == pytest.approx(frame["sd"].values)
    with pytest.raises(jp.JaxpostError, match=r"\.html"):
        report.save(tmp_path / "fit.doc")


@pytest.mark.parametrize("center", ["current", "pooled"])
def test_a_sweep_that_reaches_neither_extreme(center):
    old, new = {"events": 30, "n": 50}, {"events": 6, "n": 20}
    rule = jp.rules.Radius([0.1, 0.2, 0.3], center, "current" if center == "pooled" else "pooled")
    frame = jp.borrow(jp.models.Binomial(), old, new, rule).report().to_frame()
    assert list(frame.borrowing) == ["none", *["radius"] * 3, "full"]
    assert frame["mean"].values[[0, -1]] == pytest.approx([7 / 22, 37 / 72])
    assert frame["a0"].is_monotonic_increasing and frame["precision_gain"][0] == 0


def test_draws(report):
    posterior = report.fit.to_datatree(jax.random.key(0), 2000)["posterior"]
    assert dict(posterior.sizes) == {"chain": 1, "draw": 2000, "member": 3}
    f, means = report.fit.posterior, posterior["x"].mean(["chain", "draw"]).values
    assert np.abs((means - f.mean[:, 2]) / f.sd[:, 2]).max() < 4 / 2000**0.5
    assert posterior["a0"].values == pytest.approx(report.fit.a0)


def test_the_band_meets_the_bound_at_the_tipping_point(report, ax):
    assert jp.plots.sensitivity(report.fit, hypothesis="arm > 0", ax=ax) is ax
    (point,), outline = report.tipping_points, ax.collections[0].get_paths()[0].vertices
    lower = outline[1 : len(outline) // 2]
    assert np.interp(point.r, *lower.T) == pytest.approx(0, abs=1e-4)
    assert [point.r] * 2 in [list(line.get_xdata()) for line in ax.lines]


def test_the_top_axis_gives_the_weight_at_each_radius(report, ax):
    jp.plots.probability(report.fit, "arm > 0", ax=ax)
    radii = ax.get_xticks(minor=True)[1:4]
    labels = [float(label.get_text()) for label in ax.get_xticklabels(minor=True)][1:4]
    assert report.fit.refit(jp.rules.Radius(radii)).a0 == pytest.approx(labels, rel=1e-3)


def test_densities_curves_and_forest_match_least_squares(report, data):
    truth = smf.ols("y ~ I(arm != '-') + x", data[1]).fit()
    first, second, third = Figure().subplots(3)
    x, height = jp.plots.densities(report.fit, "x", ax=first).lines[0].get_data()
    t = stats.t(truth.df_resid, truth.params["x"], truth.bse["x"])
    assert height == pytest.approx(t.pdf(x), rel=1e-3)
    x, y = jp.plots.curves(report, data[1], "x", ax=second).lines[0].get_data()
    assert y == pytest.approx(truth.params["Intercept"] + truth.params["x"] * x)
    bar = jp.plots.forest(report, "x", ax=third).collections[0].get_segments()[0]
    assert bar[:, 0] == pytest.approx(truth.conf_int().loc["x"].values)


@pytest.fixture(scope="module")
def html(report, data):
    return report.to_html(data[1])


def test_the_page_is_self_contained_and_its_labels_are_text(html):
    addresses = re.findall(r'(?:src|href)="([^"]*)"', html)
    assert len(addresses) == 5 and all(x.startswith("data:image/svg+xml") for x in addresses)
    assert NAME in unescape(base64.b64decode(addresses[0].split(",")[1]).decode())
    assert f"jax {jax.__version__}" in html


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_the_page(html, tmp_path):
    # The page forbids scripts, so its copy drops that policy in order to be measured.
    measure = """<script>onload = () => { document.title = [
        [...document.images].map(image => image.naturalWidth > 400),
        document.documentElement.scrollWidth <= innerWidth].join(" ") }</script>"""
    copy = re.sub("<meta http-equiv[^>]*>", lambda _: measure, html)
    (path := tmp_path / "report.html").write_text(copy, "utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    line = ["chromium", *flags, f"--user-data-dir={tmp_path}/profile", "--dump-dom", path.as_uri()]
    shown = subprocess.run(line, capture_output=True, encoding="utf-8", timeout=120).stdout
    assert "<title>true,true,true,true,true true</title>" in shown
    assert NAME in unescape(shown)


def test_a_setting_without_an_upper_bound_is_drawn_to_infinity(ax):
    old, new = {"estimate": -0.6, "se": 0.1}, {"estimate": -0.3, "se": 0.2}
    fit = jp.borrow(jp.models.Estimate(), old, new, Inflated(0.5))
    x, mean = jp.plots.sensitivity(fit, hypothesis="-2 < effect < 0", ax=ax).lines[0].get_data()
    ticks = {text.get_text(): text.get_position()[0] for text in ax.get_xticklabels()}
    expected = {"∞": -0.3, "0.5": -0.34, "0": -0.54}
    found = np.interp([ticks[key] for key in expected], x[::-1], mean[::-1])
    assert found == pytest.approx(list(expected.values()))
    assert ax.get_xlim()[0] > ticks["∞"] > ticks["0"] > ax.get_xlim()[1]
    labels = [line.get_label() for line in jp.plots.densities(fit, ax=Figure().subplots()).lines]
    assert (labels[0], labels[-1]) == ("tau = ∞", "tau = 0")
    sweep = fit.refit(Inflated([0.1, 0.5]))
    assert "a0" not in str(sweep) and "inflated (tau = 0.1)" in str(sweep)
    coordinates = sweep.to_datatree(jax.random.key(0), 2)["posterior"].coords
    assert "a0" not in coordinates and coordinates["tau"].values.tolist() == [0.1, 0.5]


@pytest.mark.parametrize(
    ("formula", "family", "curve", "label"),
    [
        ("event ~ x", "cloglog", lambda a, b, x: stats.gumbel_l.cdf(a + b * x), "event"),
        ("Surv(t, event) ~ x", "lognormal", lambda a, b, x: np.exp(b * (x - 1)), "time ratio"),
    ],
)
def test_curves_follow_the_family(ax, formula, family, curve, label):
    random = np.random.default_rng(0)
    table = {"x": np.arange(30) % 3, "t": random.lognormal(size=30), "event": np.arange(30) % 2}
    fit = jp.borrow(jp.models.Regression(formula, family), table, table, jp.rules.Fixed(0.5))
    x, y = jp.plots.curves(fit, table, "x", ax=ax).lines[1].get_data()
    assert y == pytest.approx(curve(*fit.posterior.mean[:2], x))
    assert ax.get_ylabel().startswith(label)
