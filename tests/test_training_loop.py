import hashlib
import signal

import pytest
import torch
from torch import nn
from torch.nn.functional import softplus

from pycsgan.training.loop import Plan, train
from pycsgan.training.recipe import Recipe

IMAGES = torch.rand(22, 1, 4, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


class TinyGan(Recipe):
    """Has all that is hard to resume or share: two optimisers, batch norm, dropout and a buffer."""

    def __init__(self, interrupt_at=None, gain=1.0):
        super().__init__()
        self.generator = nn.Sequential(nn.Linear(3, 16), nn.Unflatten(1, (1, 4, 4)))
        self.critic = nn.Sequential(
            nn.Conv2d(1, 2, 3, bias=False),
            nn.BatchNorm2d(2),
            nn.Dropout(0.3),
            nn.Flatten(),
            nn.Linear(8, 1),
        )
        self.register_buffer("balance", torch.zeros(()))
        self.interrupt_at, self.gain, self.seen = interrupt_at, gain, []
        self.double()

    def settings(self):
        return {"gain": torch.tensor([self.gain])}

    def make_optimizers(self):
        return {name: torch.optim.Adam(m.parameters(), 0.01) for name, m in self.named_children()}

    def learning_rate_factor(self, progress):
        return 1 - progress

    def step(self, batch):
        self.seen.append(batch.images)
        fake = self.generator(batch.randn(3).double())
        critic = softplus(-self.critic(batch.images)).mean() + softplus(self.critic(fake.detach()))
        batch.descend(self.optimizers["critic"], self.gain * critic.mean())
        if batch.step == self.interrupt_at:
            signal.raise_signal(signal.SIGINT)
        generator = softplus(self.balance - self.critic(fake)).mean()
        batch.descend(self.optimizers["generator"], generator, max_norm=0.1)
        self.balance += 0.1 * batch.mean(generator)
        return {"critic": critic.mean(), "generator": generator}

    def validate(self):
        return self.critic(IMAGES).mean().item()

    def samples(self):
        return self.generator(torch.randn(3, 3).double())


def run(build=TinyGan, images=IMAGES, **plan):
    plan = Plan(**{"steps": 8, "device": "cpu", "threads": 1, "progress": False, **plan})
    return train(build, images, plan, batch_size=8)


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_the_seed_alone_decides_the_result():
    first = run()[0]
    torch.rand(1)
    with torch.no_grad():
        assert_same_weights(first, run()[0])
    assert first.balance != run(seed=1)[0].balance


def test_the_callers_state_is_left_alone():
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    handler = signal.getsignal(signal.SIGINT)
    run(steps=1, threads=threads + 1)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads
    assert signal.getsignal(signal.SIGINT) is handler


def test_the_callers_default_dtype_does_not_reach_the_recipe():
    expected = run()[0]
    torch.set_default_dtype(torch.float64)
    try:
        assert_same_weights(run()[0], expected)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    run(steps=1, checkpoint="~/runs/first")
    assert (tmp_path / "home/runs/first").is_file()
    assert not (tmp_path / "~").exists()


def test_each_epoch_shows_every_image_once():
    epochs = torch.cat(run()[0].seen)[:44, 0, 0, 0].view(2, 22)
    assert torch.equal(epochs.sort().values, IMAGES[:, 0, 0, 0].sort().values.expand(2, 22))
    assert not torch.equal(*epochs)


def test_ctrl_c_in_the_middle_of_a_step_resumes_bit_for_bit(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(lambda: TinyGan(interrupt_at=2), checkpoint=tmp_path / "run")
    resumed, history = run(checkpoint=tmp_path / "run")
    whole, whole_history = run()
    assert len(resumed.seen) == 5
    assert_same_weights(resumed, whole)
    assert (history.losses, history.validation) == (whole_history.losses, whole_history.validation)


def test_a_finished_run_is_loaded_without_training(tmp_path):
    first, again = (run(checkpoint=tmp_path / "run")[0] for _ in range(2))
    assert not again.seen
    assert_same_weights(first, again)


def test_minutes_count_across_resumes(tmp_path, monkeypatch):
    ticks = iter(range(1000))
    monkeypatch.setattr("pycsgan.training.loop.time.monotonic", lambda: 10.0 * next(ticks))
    assert len(run(steps=None, minutes=1, checkpoint=tmp_path / "run")[0].seen) == 6
    assert len(run(steps=None, minutes=1.5, checkpoint=tmp_path / "run")[0].seen) == 3


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"steps": 9}, "steps was 8 and is now 9"),
        ({"images": IMAGES.flip(0)}, "images was"),
        ({"build": lambda: TinyGan(gain=2.0)}, "gain was"),
    ],
)
def test_another_runs_checkpoint_is_refused_and_kept(tmp_path, change, named):
    path = tmp_path / "run"
    run(checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=named):
        run(checkpoint=path, **change)
    assert path.read_bytes() == before


def test_a_cut_or_flipped_checkpoint_is_refused(tmp_path):
    path = tmp_path / "run"
    run(checkpoint=path)
    good = path.read_bytes()
    for at in [*range(0, 48, 3), *range(48, len(good), len(good) // 20), len(good) - 1]:
        for bad in (good[:at], good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :]):
            path.write_bytes(bad)
            with pytest.raises(ValueError, match=r"damaged|not a pycsgan checkpoint|version"):
                run(checkpoint=path)


def test_a_later_format_is_refused_by_version(tmp_path):
    (tmp_path / "run").write_bytes(b"CSGANCKP\x07\0\0\0" + hashlib.sha256().digest())
    with pytest.raises(ValueError, match="version 7"):
        run(checkpoint=tmp_path / "run")


def test_divergence_stops_the_run():
    with pytest.raises(FloatingPointError, match="step 1"):
        run(lambda: TinyGan(gain=float("nan")))


def test_the_report_holds_curves_and_samples(tmp_path, capsys):
    run(steps=1, report=tmp_path, progress=True)
    assert sorted(p.name for p in tmp_path.iterdir()) == ["losses.png", "samples-0000001.png"]
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    "plan",
    [{}, {"steps": 1, "minutes": 1}, {"steps": 0}, {"steps": 1.5}, {"minutes": float("nan")}],
)
def test_a_bad_budget_is_refused(plan):
    with pytest.raises(ValueError, match=r"minutes|steps"):
        Plan(**plan)
