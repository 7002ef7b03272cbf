name: Rambling
goal: So my cousin is finally getting married, long story, and it turns out that I need a flight.
style: Long, chatty messages full of asides about family and the weather. The answer is in there, somewhere in the middle.
traits: [rambling]
facts:
  destination city: Rome
  cabin: economy
  travel date: 2027-06-04
  seat: aisle
