"""The functional AdamW, against torch's class."""

import torch
from support import run_python

from oceangrid.methods.training.adamw import FunctionalAdamW


def test_steps_match_torch_across_a_restored_state():
    def build_groups():
        weights = [torch.arange(3.0, requires_grad=True), torch.ones(2, requires_grad=True)]
        return [{"params": [w], "lr": 0.1, "weight_decay": len(w) / 10} for w in weights]

    def take_steps(optimiser):
        for _ in range(3):
            optimiser.zero_grad()
            sum(group["params"][0].sin().sum() for group in optimiser.param_groups).backward()
            optimiser.step()

    groups, expected = build_groups(), build_groups()
    take_steps(first := FunctionalAdamW(groups, (0.8, 0.9)))
    second = FunctionalAdamW(groups, (0.8, 0.9))
    second.load_state_dict(first.state_dict())
    take_steps(second)
    peer = torch.optim.AdamW(expected, betas=(0.8, 0.9))
    take_steps(peer)
    take_steps(peer)
    torch.testing.assert_close(groups[0]["params"], expected[0]["params"])
    torch.testing.assert_close(groups[1]["params"], expected[1]["params"])


def test_step_does_not_import_the_compiler():
    process = run_python(
        "import sys, torch; from oceangrid.methods.training.adamw import FunctionalAdamW\n"
        "weight = torch.ones(1, requires_grad=True); weight.sum().backward()\n"
        "FunctionalAdamW([{'params': [weight], 'lr': 1, 'weight_decay': 0}], (0.9, 0.9)).step()\n"
        "print('torch._dynamo' in sys.modules)"
    )
    assert process.stdout.strip() == "False"
