package submit

const qsubHelp = `Submits a script, or a program after --, and prints the job's id. Without an
operand the script is read from standard input. Lines that start with #PBS,
before the script's first command, hold more options; the command line wins.

Resources
  -l NAME=VALUE,...   select=2:ncpus=4:mem=8gb, place=scatter, walltime=01:30:00,
                      or Torque's nodes=2:ppn=4, procs=8, mem=16gb, pmem=2gb
                      A range (select=2-8:ncpus=4) or alternatives (select='8|2')
                      let the scheduler choose
  -W objective=soonest|least   what it chooses for: the end, or the CPU time
  -n                  keep other jobs off this job's nodes
  -q QUEUE[@SERVER]   the queue
  -A ACCOUNT          a label for accounting
  -P PROJECT          the project

When it runs
  -a [[[[CC]YY]MM]DD]hhmm[.SS]   not before this time
  -h                  hold it until qrls
  -p N                its priority, from -1024 to 1023
  -r y|n              whether it may be run again from the start (y)
  -J LIST[%MAX]       an array, such as 1-100, 0-20:5 or 1,4,9; MAX run at once
  -t LIST[%MAX]       the same, with Torque's names for the output files
  -W depend=afterok:ID[:ID...]   after those jobs succeed; also afterany,
                      afternotok, after, their before forms, on:N and runone

How it runs
  -N NAME             its name (the script's)
  -S PATH             the shell (your login shell)
  -F "ARGS"           arguments for the script
  -d DIR              the directory to start in (your home)
  -w DIR              the value of PBS_O_WORKDIR (the current directory)
  -v NAME[=VALUE],... pass these variables; quote commas: -v "A='x,y'"
  -V                  pass all variables
  -u USER             accepted only if it names you: no job runs as another user
  -K SECONDS          the time between SIGTERM and SIGKILL when it is stopped
  -c VALUE            checkpoint at qhold (s), and every so many MINUTES (w=MINUTES)
  -W NAME=VALUE,...   group_list=GROUP, umask=022, sandbox=PRIVATE,
                      stagein= and stageout=EXEC_PATH@HOST:STORAGE_PATH

Output and mail
  -o, -e [HOST:]PATH  a file or directory for standard output and error
                      (NAME.oNUMBER, NAME.eNUMBER); $PBS_JOBID, $PBS_JOBNAME and
                      ^array_index^ are replaced
  -j oe|eo|n          put both in the output file, or both in the error file
  -k oe|oed|n         keep the files in the home directory, unless d is given
  -R oe               remove the files if the job succeeds
  -m abefj|n          mail on abort, begin, end, failure; j also for subjobs (a)
  -M ADDRESS,...      who gets the mail (you)

qsub itself
  -I                  give the job this terminal; a script holds only options
  -X                  with -I, forward X11
  -x                  with -I, the operand is a command to run
  -W peer=True|False  let other sites run the job whatever they see, or keep it here
  -W deadline=+HH:MM:SS   end by then, or by a time as for -a; needs a walltime
  -W block=true       wait for the job and exit with its status
  --dry-run           show the request as understood and when it would run; submit nothing
  -z                  do not print the id
  -C PREFIX           what starts a directive ($PBS_DPREFIX, else #PBS)
  -b SECONDS          keep trying an unreachable server this long
  -f                  accepted for compatibility
  --help, --version

Examples:
  qsub -l select=1:ncpus=4:mem=8gb -l walltime=02:00:00 model.sh
  first=$(qsub prepare.sh) && qsub -W depend=afterok:$first -J 1-100 sweep.sh
  qsub -W block=true -j oe -o uptime.txt -- /usr/bin/uptime
`

const qalterHelp = `Changes jobs, each wholly or not at all. A job that waits can be given anything
within its queue's limits. Of a running job's resources only walltime and cput
can change, and only an operator can raise them.

Options, as for qsub:
  -l NAME=VALUE,...   resources; NAME= takes one away
  -N NAME             the name; output files keep theirs
  -a [[[[CC]YY]MM]DD]hhmm[.SS]   the earliest start
  -h uos|n            the holds, in place of the present ones
  -p N                the priority
  -r y|n              whether it may be run again
  -A ACCOUNT, -P PROJECT
  -o PATH, -e PATH, -j oe|eo|n, -k oe|oed|n, -R oe   the output files
  -m abefj|n, -M ADDRESS,...                         mail
  -S PATH, -u USER, -c VALUE
  -t %MAX             how many of an array's subjobs run at once
  -W deadline=+HH:MM:SS   a new deadline; deadline= gives it up
  -W NAME=VALUE,...   max_run_subjobs, group_list, umask, sandbox, stagein, stageout
  --help, --version

Examples:
  qalter -l walltime=04:00:00 -N longer 123
  qalter -W max_run_subjobs=10 '124[]'
`
