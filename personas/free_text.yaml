name: Free text
goal: I need a flight to see my sister.
style: Never picks from a list. Always answers in their own words.
facts:
  destination city: Porto
  cabin: premium economy
  travel date: next Tuesday
  seat: window
prefers: free_text
