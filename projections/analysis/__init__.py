"""The paper's analyses of one run or many: statistics, figures and the report."""
