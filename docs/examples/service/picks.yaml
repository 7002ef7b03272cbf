name: Picks an option
goal: I want my money back.
facts:
  item: kettle
wants:
  - refund: {item: $item}
