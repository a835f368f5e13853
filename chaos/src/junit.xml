<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="{{ scenario }}" tests="{{ checks | length }}" failures="{{ checks | selectattr('outcome', 'eq', 'broken') | list | length }}" errors="{{ checks | selectattr('outcome', 'eq', 'unchecked') | list | length }}" time="{{ took_s }}">
    <properties>
      <property name="repeat" value="{{ repeat }}"/>
    </properties>
    {%- for check in checks %}
    <testcase classname="slotwise.chaos.{{ scenario }}" name="{{ check.name }}: {{ check.claim }}">
      {%- if check.outcome == "broken" %}
      <failure message="{{ check.breaches[0] }}">{% for breach in check.breaches %}{{ breach }}
{% endfor %}</failure>
      {%- elif check.outcome == "unchecked" %}
      <error message="the control plane did not say what had become of the jobs"/>
      {%- endif %}
      <system-out>{{ check.evidence }}</system-out>
    </testcase>
    {%- endfor %}
  </testsuite>
</testsuites>
