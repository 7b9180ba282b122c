<?xml version="1.0" encoding="utf-8"?>
<testsuites tests="1" failures="1" errors="0">
  <testsuite name="npusim run eventful.py" tests="1" failures="1" errors="0">
    <testcase classname="eventful.py" name="exception at eventful.py:30" file="eventful.py" line="30">
      <failure message="ValueError: it gives up" type="exception">error[exception]: ValueError: it gives up
  eventful.py:30  raise ValueError("it gives up")  raises it
  Traceback (most recent call last):
    File "eventful.py", line 30, in main
      raise ValueError("it gives up")
  ValueError: it gives up
  fix: correct the code that raises it
  replay: npusim run eventful.py --replay 1:n:cXOeL3C0czpvnf</failure>
    </testcase>
  </testsuite>
</testsuites>
