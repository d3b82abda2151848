package submit

import (
	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/jobscript"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
)

// checkStaging refuses hosts that no node could copy from or to.
func checkStaging(spec *pbs.Spec, request *jobscript.Request) error {
	for i, files := range [][]pbs.Staging{spec.StageIn, spec.StageOut} {
		for _, file := range files {
			if isThisHost(file.Host) {
				continue
			}
			if conf, err := api.FindConf(); err != nil || !pbs.SameHost(file.Host, conf.Server) {
				name := []string{jobattr.StageIn, jobattr.StageOut}[i]
				return request.Find(name).From.Illegal("%s cannot reach %s: name this host or localhost, or copy the files in the script", name, file.Host)
			}
		}
	}
	return nil
}
