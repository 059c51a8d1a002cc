"""Trains a small network with tinygrad until its input closes."""

import select
import sys

from tinygrad import Context, Tensor, nn

first, second = nn.Linear(256, 256), nn.Linear(256, 10)
optimiser = nn.optim.SGD(nn.state.get_parameters([first, second]), lr=0.01)
inputs, labels = Tensor.randn(256, 256).realize(), Tensor.randint(256, high=10).realize()


def train_step():
    optimiser.zero_grad()
    loss = second(first(inputs).relu()).sparse_categorical_crossentropy(labels).backward()
    optimiser.step()
    return loss.item()


with Context(TRAINING=1):
    losses = [train_step() for _ in range(3)]
    print("null", flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        losses.append(train_step())
print(f"[{losses[0]}, {losses[-1]}]")
