"""One whole `fit`: tabular, transfer, text, cnn, residual, separable or transformer."""

from zentf_launch.models.benchmarks.fits import main

main()
