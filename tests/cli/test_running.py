"""Help, the demo and the compilation cache."""

import os
import re
import subprocess
import sys

import jax
import platformdirs
import pytest

from jaxpost.cli.running import use_private_cache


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
    """The folder that the cache would use. Nothing compiles before the settings are restored."""
    names = ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs")
    before = {name: getattr(jax.config, name) for name in names}
    jax.config.update(names[0], None)
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / "cache" / name)
    yield tmp_path / "cache" / "jaxpost"
    for name, value in before.items():
        jax.config.update(name, value)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions")
def test_the_cache_is_used_only_while_it_is_private(cache, capsys):
    use_private_cache()
    assert (jax.config.jax_compilation_cache_dir, cache.stat().st_mode & 0o777) == (
        str(cache),
        0o700,
    )
    jax.config.update("jax_compilation_cache_dir", None)
    cache.chmod(0o777)
    use_private_cache()
    assert jax.config.jax_compilation_cache_dir is None
    assert "Not using the cache" in capsys.readouterr().err


def test_a_users_own_cache_is_left_alone(cache, tmp_path):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    use_private_cache()
    assert (jax.config.jax_compilation_cache_dir, cache.exists()) == (str(tmp_path), False)


def test_a_cache_that_cannot_be_made_is_no_error(cache):
    cache.parent.write_text("a file is in the way")
    use_private_cache()
    assert jax.config.jax_compilation_cache_dir is None
