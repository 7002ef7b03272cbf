name: Changes their mind
goal: I need a flight.
style: >-
  Answers readily, but once in the conversation takes back an earlier answer ("actually, make that ...") and gives
  their second choice instead, if the facts hold one. From then on, expects the new answer to be used.
traits: [changes_mind]
facts:
  destination city: Rome
  second thought: Lisbon
  cabin: economy
  travel date: Monday
  seat: window
