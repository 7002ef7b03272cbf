name: Vague
goal: I was thinking of maybe flying somewhere.
style: Hedges and underspecifies. The first answer to a question is loose, and the exact fact comes only when pressed.
traits: [vague]
facts:
  destination city: Lisbon
  cabin: economy
  travel date: some time in May
