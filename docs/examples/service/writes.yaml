name: Writes an answer
goal: I want my money back.
facts:
  item: radio  # none of the options
wants:
  - refund: {item: $item}
