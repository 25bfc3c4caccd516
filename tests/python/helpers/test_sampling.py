"""The samples rotate, and between them leave nothing out."""

import subprocess

from helpers import sampling


def test_successive_seeds_draw_each_case_once(monkeypatch):
    names, turns, numbers = [f"case {i}" for i in range(100)], [], []
    monkeypatch.delenv("KILN_TEST_SCALE", raising=False)
    for seed in range(1000, 1000 + sampling.RANGES):
        monkeypatch.setattr(sampling, "SEED", seed)
        turns += sampling.drawn(names, sampling.RANGES)
        numbers += sampling.seeds(5).args[1]
    assert sorted(turns) == sorted(names)
    assert sorted(numbers) == list(range(5 * sampling.RANGES))


def test_the_revision_follows_commits_or_else_the_tests(tmp_path):
    def git(*words):
        identity = "-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"
        subprocess.run(["git", *identity, *words], cwd=tmp_path, check=True, capture_output=True)

    seen = []
    for step in [
        lambda: (tmp_path / "test_a.py").write_text("1"),
        lambda: (tmp_path / "test_a.py").write_text("2"),
        lambda: (git("init"), git("commit", "--allow-empty", "-m", "first")),
        lambda: git("commit", "--allow-empty", "-m", "second"),
    ]:
        step()
        seen.append(sampling.revision(tmp_path, tmp_path))
        assert sampling.revision(tmp_path, tmp_path) == seen[-1]
    assert len(set(seen)) == len(seen)
