name: Terse
goal: Need a flight.
style: A few words at a time. No pleasantries.
facts:
  destination city: Lisbon
  cabin: economy
  travel date: Friday
  seat: aisle
answers:
  loyalty number: I don't have one.
