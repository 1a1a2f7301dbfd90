"""Files as stores: delimited text and Parquet, alone or many together."""
