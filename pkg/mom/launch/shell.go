package launch

import (
	"path"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// shellInput is what the login shell reads after its profile. The script is
// on the last line, so it finds its standard input at end of file and its
// status becomes the shell's.
func shellInput(shell, commands, script string, arguments []pbs.Text) string {
	var input strings.Builder
	newline := "\n"
	switch folder := quote(commands, newline); path.Base(shell) {
	case "sh", "bash", "dash", "ash", "ksh", "ksh93", "mksh", "zsh":
		input.WriteString(`case ":${PATH-}:" in *:` + folder + `:*) ;; *) export PATH=` + folder + `:"${PATH-}" ;; esac` + "\n")
		// qsig reaches this shell too, and must not end a script that handles the signal.
		input.WriteString("trap : USR1 USR2\n")
	case "csh", "tcsh", "bsd-csh":
		newline = "\\\n"
		input.WriteString(`if ( ":${PATH}:" !~ *:` + folder + `:* ) setenv PATH ` + folder + `:"${PATH}"` + "\n")
	}
	input.WriteString(quote(script, newline))
	for _, argument := range arguments {
		input.WriteString(" " + quote(string(argument), newline))
	}
	return input.String() + "\n"
}

// quote makes one word of any text. Within single quotes csh still reads "!"
// and fish a backslash, so those go outside, where all shells agree.
func quote(text, newline string) string {
	word := []byte{'\''}
	for _, c := range []byte(text) {
		switch c {
		case '\'', '\\', '!':
			word = append(word, '\'', '\\', c, '\'')
		case '\n':
			word = append(word, newline...)
		default:
			word = append(word, c)
		}
	}
	return string(append(word, '\''))
}
