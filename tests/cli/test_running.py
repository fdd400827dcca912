"""Help, the demo and the compilation cache."""

import os
import re
import subprocess
import sys

import jax
import numpy as np
import platformdirs
import pytest
from jax.experimental.compilation_cache import compilation_cache

from jaxpost.cli import shelf
from jaxpost.cli.running import use_private_cache
from jaxpost.numerics.boundary import entry
from jaxpost.numerics.program import Program


@pytest.mark.parametrize("command", ["", "fit", "design", "bmom"])
def test_help_loads_nothing_heavy(command):
    line = [sys.executable, "-X", "importtime", "-m", "jaxpost", *command.split(), "--help"]
    run = subprocess.run(line, capture_output=True, text=True, check=True)
    assert run.stdout.startswith(f"Usage: jaxpost {command}")
    assert not re.search(r"\| +(jax|numpy|pandas|matplotlib)$", run.stderr, re.MULTILINE)


def test_the_demo(jaxpost):
    status, out, err = jaxpost("demo")
    assert (status, err, out.count("11 of 10,000 radii")) == (0, "", 2)
    rows = [line.split() for line in out.splitlines() if re.match(r"\d\.\d{4} ", line)]
    assert [rows[k][3] for k in (0, 10, 11, 21)] == ["0.0", "16.0", "0.0", "19.0"]
    assert "nan" not in out and "–" not in out


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder that the cache would use."""
    before = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    compilation_cache.reset_cache()
    monkeypatch.setattr(Program, "fetch", None)
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / "cache" / name)
    yield tmp_path / "cache" / "jaxpost"
    jax.config.update("jax_compilation_cache_dir", before)


def scaled(x, factor):
    return {"given": x, "product": factor * x}


def test_a_later_run_compiles_nothing_unless_its_program_is_damaged(cache, compilations):
    def run(factor):
        before = len(compilations)
        result = entry(scaled, static_argnums=1)(np.arange(3.0), factor)
        assert result["product"].tolist() == [0, factor, 2 * factor]
        assert result["given"].tolist() == [0, 1, 2]
        return len(compilations) - before

    use_private_cache()
    assert [run(2), run(2), run(3), run(2)] == [1, 0, 1, 0]
    for path in cache.iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    assert [run(2), run(2)] == [1, 0]


def test_the_cache_keeps_its_size_limit(cache, monkeypatch):
    use_private_cache()
    entry(scaled, static_argnums=1)(np.arange(3.0), 2)
    (oldest,) = cache.iterdir()
    os.utime(oldest, (0, 0))
    monkeypatch.setattr(shelf, "MAX_BYTES", 1.5 * oldest.stat().st_size)
    entry(scaled, static_argnums=1)(np.arange(3.0), 3)
    assert len(list(cache.iterdir())) == 1 and not oldest.exists()


def test_a_new_process_gets_the_same_fit_from_the_cache(tmp_path):
    (tmp_path / "data.csv").write_text("s,y,x\na,1,1\na,2,3\na,5,4\nb,1,2\nb,4,3\nb,4,5\nb,7,6\n")
    line = [sys.executable, "-m", "jaxpost", "fit", tmp_path / "data.csv", "--study", "s"]
    line += ["--current", "b", "--formula", "y ~ x", "--family", "poisson", "--r", "0.1"]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path), "JAX_LOG_COMPILES": "1"}
    first, later = (
        subprocess.run(line, env=environment, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert first.stdout == later.stdout
    assert "XLA compilation" in first.stderr and "XLA compilation" not in later.stderr


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions")
def test_the_cache_is_used_only_while_it_is_private(cache, capsys):
    use_private_cache()
    assert (Program.fetch.folder, cache.stat().st_mode & 0o777) == (cache, 0o700)
    Program.fetch = None
    cache.chmod(0o777)
    use_private_cache()
    assert Program.fetch is None
    assert "Not using the cache" in capsys.readouterr().err


def test_a_users_own_cache_is_left_alone(cache, tmp_path):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    use_private_cache()
    assert (Program.fetch, cache.exists()) == (None, False)


def test_a_cache_that_cannot_be_made_is_no_error(cache):
    cache.parent.write_text("a file is in the way")
    use_private_cache()
    assert Program.fetch is None
