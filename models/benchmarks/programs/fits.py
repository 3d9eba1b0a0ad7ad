"""One whole `fit`: tabular, transfer, text, cnn, residual, separable or transformer."""

import sys
import time

from zentf_launch.models.benchmarks.fits import compiled

(model, x, epochs, _), y = compiled(sys.argv[1])
start = time.perf_counter()
losses = model.fit(x, y, epochs=epochs, validation_split=0.1, verbose=0).history["loss"]
print(f"loop: {time.perf_counter() - start:.2f} s")
print("answer:", *(f"{x:.4f}" for x in losses))
