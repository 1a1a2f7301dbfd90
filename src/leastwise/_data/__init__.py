"""Arrays, frames, files and Dask as datasets: rows that a function is mapped over, block by block."""
