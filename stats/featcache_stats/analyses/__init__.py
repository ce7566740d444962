"""What reviewers ask beyond the verdict. Each module takes arrays or DataFrames, returns data, and draws nothing."""
