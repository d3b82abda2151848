#!/bin/sh
# A submission hook. The job arrives as JSON on standard input, and jq keeps what users wrote as data.
exec jq '
  if (.amounts.ncpus // 0) > 2 and (.attributes.Account_Name // "") == "" then
    {reject: "a job of more than 2 CPUs needs an account: add -A"}
  else
    {
      queue: (if (.amounts.walltime // 0) > 3600 then "long" else .queue end),
      resources: (if .resources.walltime then {} else {walltime: "01:00:00"} end),
      attributes: (if .event == "submit" then {project: .groups[0]} else {} end)
    }
  end'
