"""Two processes on loopback train as one does. They are launched once, and run this file."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from test_paper_recipes import TASK, plan, prior
from test_training_loop import TinyGan, run

from pycsgan.training.paper import Inverse, train_generator, train_inverse
from pycsgan.training.paper.recipes import Minimax

RANKS = ("0", "1")


def losses_of_every_paper_recipe():
    losses = {}
    for each in [
        prior("vae"),
        prior("mcdcbegan", gain=0.1, gamma=1.0),
        prior("mcdcgan", mismatch=True, condition_snr_db=(0, 20)),
    ]:
        losses |= train_generator(each, TASK, plan(5))[1].losses
    torch.manual_seed(0)
    generator = Minimax(each, TASK).generator
    return losses | train_inverse(each, Inverse(), generator, TASK, plan(5))[1].losses


def work(folder, rank):
    # One process is interrupted, so both must stop at the same step and resume from it.
    with pytest.raises(KeyboardInterrupt):
        run(lambda: TinyGan(interrupt_at=2 if rank == "1" else None), checkpoint=folder / "run")
    recipe = run(checkpoint=folder / "run")[0]
    state = {**recipe.state_dict(), "last batch": recipe.seen[-1]}
    safetensors.torch.save_file(state, folder / f"weights{rank}")
    (folder / f"losses{rank}").write_text(json.dumps(losses_of_every_paper_recipe()))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchrun")
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={len(RANKS)}"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [*torchrun, *loopback, __file__, folder]
    subprocess.run(command, env=environment, check=True, timeout=300)
    return folder


def test_weights_agree_after_an_interruption(results):
    alone = run()[0].state_dict()
    for rank in RANKS:
        shared = safetensors.torch.load_file(results / f"weights{rank}")
        assert len(shared.pop("last batch")) == 4
        torch.testing.assert_close(shared, dict(alone), rtol=1e-9, atol=1e-11)


def test_the_losses_of_the_papers_recipes_agree(results):
    alone = losses_of_every_paper_recipe()
    expected = {name: pytest.approx(losses, rel=1e-3) for name, losses in alone.items()}
    for rank in RANKS:
        assert json.loads((results / f"losses{rank}").read_text()) == expected


if __name__ == "__main__":
    work(Path(sys.argv[1]), os.environ["RANK"])
