"""Jobs under transformers, Lightning and Accelerate, which are killed, resumed and resized."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import (
    assert_identical,
    documented,
    kill_job,
    needs_cuda,
    needs_fsdp2,
    network,
    on_gpus,
    run_ranks,
    weights,
)
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader

import gradpack.torch

accelerate = pytest.importorskip("accelerate")
lightning = pytest.importorskip("lightning.pytorch")
transformers = pytest.importorskip("transformers")
# Once here, not in every rank.
Trainer = transformers.Trainer

INPUTS = torch.randn(48, 64, generator=torch.Generator().manual_seed(0))
# On two ranks, an epoch has 3 steps.
BATCH, SAVED_AT, KILLED_AT, STEPS = 8, 3, 5, 9


def uses_gpu():
    return dist.is_initialized() and dist.get_backend() == "nccl"


class Regression(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = network(layers=2)

    def forward(self, inputs):
        inputs = inputs.to(self.layers[0].weight.device)
        return {"loss": (self.layers(inputs) - inputs[:, :4]).square().mean()}


class Kill(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == KILLED_AT:
            kill_job()


def transformers_trainer(folder, callbacks=(), **arguments):
    arguments = transformers.TrainingArguments(
        str(folder),
        use_cpu=not uses_gpu(),
        fp16=uses_gpu(),
        per_device_train_batch_size=BATCH,
        max_steps=STEPS,
        save_steps=SAVED_AT,
        learning_rate=0.01,
        disable_tqdm=True,
        report_to=[],
        **arguments,
    )
    return Trainer(
        Regression(), arguments, train_dataset=[{"inputs": x} for x in INPUTS], callbacks=list(callbacks)
    )


def under_transformers(folder, killed=False, resumed=False, hooked=True):
    trainer = transformers_trainer(folder, [Kill()] * killed)
    state = hooked and documented("transformers", trainer=trainer)
    trainer.train(resume_from_checkpoint=resumed and str(folder / f"checkpoint-{SAVED_AT}"))
    return weights(trainer.model), state and state.stats()


class Module(lightning.LightningModule):
    def __init__(self, killed=False):
        super().__init__()
        self.model, self.killed = Regression(), killed

    def configure_model(self):
        if getattr(self, "device_mesh", None):
            fully_shard(self.model, mesh=self.device_mesh["data_parallel"])

    def training_step(self, _):
        if self.killed and self.global_step == KILLED_AT:
            kill_job()
        # Not the loader's batch: Lightning repeats one after it resumes, with or without a hook.
        return self.model(INPUTS.roll(self.global_step, 0)[self.global_rank :: 6])["loss"]

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.01)


def lightning_trainer(folder, strategy="ddp", package=lightning, **arguments):
    saver = package.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1)
    quiet = dict(logger=False, enable_progress_bar=False, enable_model_summary=False)
    ranks = dist.get_world_size() if dist.is_initialized() else 1
    on_gpu = dict(accelerator="cuda", devices=1, num_nodes=ranks, precision="bf16-mixed")
    arguments = (on_gpu if uses_gpu() else dict(accelerator="cpu", devices=ranks)) | quiet | arguments
    return package.Trainer(strategy=strategy, max_steps=STEPS, callbacks=[saver], **arguments)


def under_lightning(folder, killed=False, resumed=False, hooked=True, strategy="ddp"):
    trainer, module = lightning_trainer(folder, strategy), Module(killed)
    state = hooked and documented("Lightning", trainer=trainer)
    path = folder / f"step={SAVED_AT}.ckpt" if resumed else None
    trainer.fit(module, DataLoader(INPUTS, BATCH), ckpt_path=path, weights_only=True)
    return weights(module), state and state.stats()


def under_sharded_lightning(folder, **job):
    return under_lightning(
        folder, **job, strategy=lightning.strategies.ModelParallelStrategy(dist.get_world_size(), 1)
    )


def under_accelerate(folder, killed=False, resumed=False, hooked=True):
    accelerator, model = accelerate.Accelerator(cpu=not uses_gpu()), Regression()
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 0.01))
    state = hooked and documented("Accelerate", accelerator=accelerator, model=model)
    if resumed:
        accelerator.load_state(folder)
    for step in range(SAVED_AT * resumed, STEPS):
        if killed and step == SAVED_AT:
            accelerator.save_state(folder)
        if killed and step == KILLED_AT:
            kill_job()
        optimizer.zero_grad()
        accelerator.backward(model(INPUTS.roll(step, 0)[accelerator.process_index :: 6])["loss"])
        optimizer.step()
    return weights(model), state and state.stats()


JOBS = [under_transformers, under_lightning, under_accelerate]


@pytest.mark.parametrize("launch", [run_ranks, pytest.param(on_gpus, marks=needs_cuda, id="cuda")])
@pytest.mark.parametrize("job", [*JOBS, pytest.param(under_sharded_lightning, marks=needs_fsdp2)])
def test_a_killed_job_resumes_from_its_own_checkpoint_on_2_ranks_and_on_3(job, launch, tmp_path):
    def run(size, folder, **how):
        finals, stats = zip(*launch(size, lambda _: job(tmp_path / folder, **how)), strict=True)
        assert_identical(finals)
        return finals[0], stats

    unbroken, stats = run(2, "unbroken")
    assert all(
        each["steps"] == STEPS and 0 < 15 * each["sent_bytes"] < each["gradient_bytes"] for each in stats
    )
    launch(2, lambda _: job(tmp_path / "killed", killed=True), killed=True)
    # Steps count on from the checkpoint only if the hook's state came back.
    resumed, stats = run(2, "killed", resumed=True)
    assert [each["steps"] for each in stats] == [STEPS] * 2
    if job is under_accelerate:
        # It saves rank 0's state alone, so rank 1 has lost one step's error.
        assert (resumed - unbroken).norm() < 0.3 * (unbroken - weights(Regression())).norm()
    else:
        assert torch.equal(resumed, unbroken)
    _, stats = run(3, "killed", resumed=True)
    assert [each["steps"] for each in stats] == [STEPS] * 3


@pytest.mark.parametrize("job", [under_transformers, under_lightning])
def test_a_checkpoint_from_before_the_hook_resumes(job, tmp_path):
    run_ranks(2, lambda _: job(tmp_path, hooked=False))
    finals, stats = zip(*run_ranks(2, lambda _: job(tmp_path, resumed=True)), strict=True)
    assert_identical(finals)
    assert stats[0]["steps"] == STEPS - SAVED_AT


def alone(function):
    """Runs in a process that no launcher has touched."""

    def rank(_):
        dist.destroy_process_group()
        for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
            del os.environ[name]
        return function()

    return run_ranks(1, rank)[0]


@pytest.mark.parametrize("job", JOBS)
def test_one_process_trains_as_without_the_hook(job, tmp_path):
    how = {"strategy": "auto"} if job is under_lightning else {}
    plain, _ = alone(lambda: job(tmp_path / "plain", hooked=False, **how))
    hooked, stats = alone(lambda: job(tmp_path / "hooked", **how))
    assert torch.equal(hooked, plain) and stats["sent_bytes"] == 0


@pytest.mark.parametrize("make", [transformers_trainer, lightning_trainer])
def test_mistakes_fail_at_register_on_every_rank(make, tmp_path):
    def rank(number):
        trainer = make(tmp_path)
        with pytest.raises(gradpack.Error, match="SING"):
            gradpack.torch.register(trainer, "SING" if number else "SIGN")
        with pytest.raises(TypeError, match="decai"):
            gradpack.torch.register(trainer, "SIGN", decai=1)
        gradpack.torch.register(trainer, "SIGN")
        with pytest.raises(gradpack.Error, match="registered already"):
            gradpack.torch.register(trainer, "SIGN")

    run_ranks(2, rank)
    with pytest.raises(AssertionError, match="SING"):
        alone(lambda: gradpack.torch.register(make(tmp_path), "SING"))


def test_trainers_that_cannot_be_served_are_refused_at_register(tmp_path):
    def rank(_):
        trainer, kinds = transformers_trainer(tmp_path), accelerate.DistributedType
        trainer.accelerator.state.fsdp_plugin = accelerate.FullyShardedDataParallelPlugin(fsdp_version=1)
        for kind, message in [(kinds.FSDP, "FSDP1"), (kinds.DEEPSPEED, "DEEPSPEED")]:
            trainer.accelerator.state.distributed_type = kind
            with pytest.raises(gradpack.Error, match=message):
                gradpack.torch.register(trainer, "SIGN")
        strategies = lightning.strategies
        for strategy, message in [
            (strategies.FSDPStrategy(), "FSDP1"),
            (strategies.DDPStrategy(ddp_comm_hook=print), "hook already"),
        ]:
            trainer = lightning_trainer(tmp_path)
            strategy.parallel_devices = trainer.strategy.parallel_devices
            strategy.cluster_environment = trainer.strategy.cluster_environment
            trainer._accelerator_connector.strategy = strategy
            with pytest.raises(gradpack.Error, match=message):
                gradpack.torch.register(trainer, "SIGN")

    run_ranks(2, rank)


def test_the_trainer_s_loss_scaler_is_followed(tmp_path):
    def scaler():
        return torch.amp.GradScaler("cpu", 4, growth_interval=2)

    def rank(_):
        finals = []
        for scaled in (False, True):
            plugins = [lightning.plugins.MixedPrecision("16-mixed", "cpu", scaler())] if scaled else None
            if scaled:
                # Float32 throughout, in which scaling by powers of two is exact.
                plugins[0].autocast_context_manager = lambda: torch.autocast("cpu", enabled=False)
            trainer, module = lightning_trainer(tmp_path / str(scaled), plugins=plugins), Module()
            gradpack.torch.register(trainer, "THRESHOLD:threshold=0.003")
            trainer.fit(module, DataLoader(INPUTS, BATCH))
            finals.append(weights(module))
        assert_identical(finals)
        trainer = transformers_trainer(tmp_path / "transformers")
        state = gradpack.torch.register(trainer, "SIGN")
        trainer.accelerator.scaler = scaler()
        trainer.train()
        assert state._inner._scaler is trainer.accelerator.scaler

    run_ranks(2, rank)


def test_a_second_train_call_goes_on(tmp_path):
    def rank(_):
        trainer = transformers_trainer(tmp_path, save_strategy="no")
        state = gradpack.torch.register(trainer, "SIGN")
        trainer.train()
        trainer.train()
        assert state.stats()["steps"] == 2 * STEPS

    run_ranks(2, rank)


def test_a_trainer_of_either_lightning_package_can_be_pickled_to_spawn_its_ranks(tmp_path):
    def run():
        for package in (lightning, pytest.importorskip("pytorch_lightning")):
            trainer = lightning_trainer(tmp_path, "ddp_spawn", package, devices=2)
            gradpack.torch.register(trainer, "SIGN")
            callback = pickle.loads(pickle.dumps(trainer)).callbacks[0]
            assert isinstance(callback, package.Callback) and callback._reducer.codec == "SIGN"

    alone(run)


def test_no_trainer_s_package_is_imported():
    code = "import sys, gradpack.torch\n"
    code += "try: gradpack.torch.register(None, 'SIGN')\n"
    code += "except TypeError: print({*sys.modules} & "
    code += "{'transformers', 'lightning', 'pytorch_lightning', 'accelerate'})"
    environment = os.environ | {"PYTHONPATH": str(Path(gradpack.__file__).parents[1])}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"set()\n"
