name: Ana
goal: Get my money back.
facts:
  account: 01234
