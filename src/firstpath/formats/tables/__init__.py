"""One way from any table to arrays: decode, split, name the columns, convert, check."""
