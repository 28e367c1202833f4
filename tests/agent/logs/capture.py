"""Write the logs in this folder: `python capture.py`, with the libraries of versions.txt installed.

Each is the stdout and stderr of a tiny training on the CPU: two epochs of 12 steps, and 4 batches of evaluation after
each.
"""

import os
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

EPOCHS, STEPS, EVALUATIONS = 2, 12, 4
STEP_S = 0.11  # just over tqdm's least interval, so that it prints each step


def work(*_, **__):
    time.sleep(STEP_S)


def tqdm_plain():
    from tqdm import tqdm

    for epoch in range(EPOCHS):
        bar = tqdm(range(STEPS), desc=f"Epoch {epoch + 1}/{EPOCHS}", unit="batch")
        for _ in bar:
            work()
            bar.set_postfix(loss=0.5)
        for _ in tqdm(range(EVALUATIONS), desc="Validating"):
            work()


def tqdm_nested():
    from tqdm import trange

    for _ in trange(EPOCHS):
        for _ in trange(STEPS, leave=False):
            work()
        for _ in trange(EVALUATIONS, leave=False):
            work()


def tqdm_no_total():
    from tqdm import tqdm

    for _ in range(EPOCHS):
        for _ in tqdm(enumerate(range(STEPS))):
            work()


def huggingface():
    import torch
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            work()
            return {"loss": (super().forward(x) - labels).square().mean()}

    def rows(count):
        return [{"x": torch.ones(1), "labels": torch.ones(1)}] * count * 8

    arguments = TrainingArguments(
        ".", num_train_epochs=EPOCHS, eval_strategy="epoch", logging_steps=5, save_strategy="no", use_cpu=True
    )
    Trainer(Model(1, 1), arguments, train_dataset=rows(STEPS), eval_dataset=rows(EVALUATIONS)).train()


def lightning():
    import torch
    from lightning.pytorch import LightningModule, Trainer
    from lightning.pytorch.callbacks import TQDMProgressBar

    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            work()
            return self.layer(batch).square().mean()

        def validation_step(self, batch):
            work()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    loaders = [torch.utils.data.DataLoader(torch.ones(count, 1)) for count in (STEPS, EVALUATIONS)]
    Trainer(max_epochs=EPOCHS, callbacks=TQDMProgressBar(), enable_model_summary=False).fit(Model(), *loaders)


def keras(verbose=1, epochs=EPOCHS):
    os.environ["KERAS_BACKEND"] = "torch"
    import keras
    import numpy

    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    training, evaluation = ((numpy.ones((count, 1)),) * 2 for count in (STEPS, EVALUATIONS))
    pace = keras.callbacks.LambdaCallback(on_train_batch_begin=work, on_test_batch_begin=work)
    model.fit(*training, 1, epochs, verbose, [pace], validation_data=evaluation)
    model.evaluate(*evaluation, 1, verbose, callbacks=[pace])


def keras_line_per_epoch():
    keras(verbose=2, epochs=8)


def main():
    here = Path(__file__).resolve()
    for run in (tqdm_plain, tqdm_nested, tqdm_no_total, huggingface, lightning, keras, keras_line_per_epoch):
        with here.with_name(f"{run.__name__}.log").open("wb") as log, tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-W", "ignore", here, run.__name__]
            subprocess.run(command, stdout=log, stderr=log, cwd=folder, check=True)
    libraries = ("tqdm", "torch", "transformers", "lightning", "keras")
    here.with_name("versions.txt").write_text("".join(f"{name}=={version(name)}\n" for name in libraries))


if __name__ == "__main__":
    globals()[sys.argv[1]]() if sys.argv[1:] else main()
