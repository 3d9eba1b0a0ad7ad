"""Gives a loop a twin of its tf.data pipeline, which makes the same batches sooner.

A twin shuffles, repeats and batches row numbers, and only then gathers and maps each batch as a
whole. The program's own dataset is read, and never edited.
"""
