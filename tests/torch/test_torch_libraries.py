"""Scripts for Hugging Face's libraries and Lightning, with the import as their only change."""

import copy
import pickle

import accelerate
import peft
import pytest
import pytorch_lightning as pl
import safetensors.torch
import torch
import transformers
from torch import nn

import lazyhlo.torch

pytestmark = [pytest.mark.usefixtures("no_fallback"), pytest.mark.filterwarnings("ignore")]


@pytest.fixture(autouse=True)
def fresh_accelerate():
    yield
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


class Net(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.dropout, self.linear = nn.Dropout(dropout), nn.Linear(8, 1)

    def forward(self, x, labels):
        y = self.linear(self.dropout(x))[:, 0]
        return {"loss": (y.float() - labels).square().mean(), "y": y}


DATA = [{"x": torch.arange(8.0).mul(i).cos(), "labels": i / 16} for i in range(16)]


def run_trainer(folder, model, resume=None, **options):
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=4,
        learning_rate=0.05,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        logging_steps=1,
        eval_strategy="steps",
        eval_steps=2,
        save_steps=2,
        report_to="none",
        disable_tqdm=True,
        **options,
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=DATA, eval_dataset=DATA)
    trainer.train(resume)
    return [entry[name] for entry in trainer.state.log_history for name in ("loss", "eval_loss") if name in entry]


def test_trainer_has_the_losses_of_cpu_and_stays_there_if_told_to(tmp_path):
    on_cpu, on_device = Net(), Net()
    expected = run_trainer(tmp_path, on_cpu, use_cpu=True)
    assert len(expected) == 6
    assert run_trainer(tmp_path, on_device) == pytest.approx(expected, rel=1e-4)
    assert (on_cpu.linear.weight.device.type, on_device.linear.weight.device.type) == ("cpu", "lazyhlo")


def test_a_resumed_run_with_dropout_equals_an_unbroken_one(tmp_path):
    whole, resumed = Net(0.5), Net(0.5)
    run_trainer(tmp_path, whole)
    run_trainer(tmp_path, resumed, str(tmp_path / "checkpoint-2"))
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())


def test_trainer_accepts_bfloat16(tmp_path):
    assert transformers.TrainingArguments(tmp_path, bf16=True).device.type == "lazyhlo"


@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_accelerate_trains_in_mixed_precision_and_restores_its_state(tmp_path, precision, dtype):
    accelerator, model, seen = accelerate.Accelerator(mixed_precision=precision), Net(0.5), []
    model.linear.register_forward_hook(lambda _module, _inputs, y: seen.append((y.device.type, y.dtype)))
    model, optimizer, batches = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), 0.1), torch.utils.data.DataLoader(DATA, 8)
    )

    def epoch():
        for batch in batches:
            accelerator.backward(model(**batch)["loss"] / 100)
            optimizer.step()
            optimizer.zero_grad()
        return model.linear.weight.tolist()

    accelerator.save_state(tmp_path)
    start, first = model.linear.weight.tolist(), epoch()
    accelerator.load_state(tmp_path)
    assert epoch() == first != start
    assert set(seen) == {("lazyhlo", dtype)}


@pytest.mark.parametrize("place", ["cpu", "lazyhlo"])
def test_peft_saves_and_loads_an_adapter(tmp_path, place):
    base, batch = Net().to(place), {"x": torch.ones(2, 8).to(place), "labels": 0}
    tuned = peft.get_peft_model(
        copy.deepcopy(base), peft.LoraConfig(target_modules=["linear"], init_lora_weights=False)
    )
    tuned.save_pretrained(tmp_path)
    loaded = peft.PeftModel.from_pretrained(base, tmp_path)
    torch.testing.assert_close(loaded(**batch), tuned(**batch))
    torch.testing.assert_close(loaded.merge_and_unload()(**batch), tuned(**batch))


def test_safetensors(device, tmp_path):
    x, path = torch.arange(6.0).reshape(2, 3), tmp_path / "x.safetensors"
    safetensors.torch.save_file({"x": x.to(device)}, path)
    torch.testing.assert_close(safetensors.torch.load_file(path, device="lazyhlo"), {"x": x.to(device)})
    with safetensors.safe_open(path, "pt", device="lazyhlo:0") as file:
        torch.testing.assert_close(file.get_slice("x")[1:], x[1:].to(device))
        torch.testing.assert_close({name: file.get_tensor(name) for name in file.keys()}, {"x": x.to(device)})  # noqa: SIM118
    with safetensors.safe_open(path, framework="pt") as file:
        assert isinstance(file, safetensors.safe_open)
        torch.testing.assert_close(file.get_tensor("x"), x)


class Module(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.seen = Net(), set()

    def training_step(self, batch):
        result = self.net(**batch)
        self.seen.add((result["y"].device.type, result["y"].dtype))
        self.log("loss", result["loss"])
        return result["loss"]

    def validation_step(self, batch):
        self.log("validation", self.net(**batch)["loss"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)


def fit(folder, resume=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer, module = pl.Trainer(default_root_dir=folder, accumulate_grad_batches=2, **quiet, **options), Module()
    trainer.fit(module, *[torch.utils.data.DataLoader(DATA, 4)] * 2, ckpt_path=resume)
    return trainer, module


def test_lightning_trains_and_resumes_as_on_cpu(tmp_path):
    expected, _ = fit(tmp_path / "cpu", max_epochs=2)
    first, _ = fit(tmp_path, accelerator="lazyhlo", max_epochs=1)
    trainer, module = fit(tmp_path, first.checkpoint_callback.best_model_path, accelerator="lazyhlo", max_epochs=2)
    assert (expected.strategy.root_device.type, module.seen) == ("cpu", {("lazyhlo", torch.float32)})
    torch.testing.assert_close(trainer.callback_metrics, expected.callback_metrics, check_device=False)
    assert pickle.loads(pickle.dumps(trainer.accelerator)).name() == "lazyhlo"


def test_lightning_autocasts_on_the_device(tmp_path):
    _, module = fit(tmp_path, accelerator="lazyhlo", precision="bf16-mixed", max_steps=1, limit_val_batches=0)
    assert module.seen == {("lazyhlo", torch.bfloat16)}


def test_fabric():
    from lightning_fabric import Fabric

    assert Fabric(accelerator="lazyhlo").setup(Net()).linear.weight.device == lazyhlo.torch.device()
    with pytest.raises(lazyhlo.Error, match="one lazyhlo device"):
        Fabric(accelerator="lazyhlo", devices=2)
