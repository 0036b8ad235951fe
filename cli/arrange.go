package cli

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/urfave/cli/v2"

	"github.com/rabbit-qps/rabbit-qps/admin"
)

// worstSlip is in edits, of which two letters swapped are two.
const worstSlip = 2

// A lone - and a negative number, such as a chat's ID, are arguments.
var optionPattern = regexp.MustCompile(`^--?[^-\d.]`)

// option is one option as typed. Its text is a single word, with any value after =.
type option struct{ name, text string }

// check says what a value should have been, where urfave/cli says only "parse error".
func (o option) check(flag cli.Flag) error {
	_, value, hasValue := strings.Cut(o.text, "=")
	switch flag.(type) {
	case *cli.IntFlag, *cli.UintFlag:
		// Go would read 010 as octal.
		if number, err := strconv.Atoi(value); err != nil || number < 0 || strconv.Itoa(number) != value {
			return usageError("--%s is %s: use a whole number that is not negative, such as 5", o.name, admin.Text(value).Shown())
		}
	case *cli.BoolFlag:
		if _, err := strconv.ParseBool(value); hasValue && err != nil {
			return usageError("--%s is %s: give it no value, or true or false", o.name, admin.Text(value).Shown())
		}
	}
	return nil
}

// commandLine is what was typed, sorted out.
type commandLine struct {
	// path leads from the program itself to the command.
	path      []*cli.Command
	options   []option
	arguments []string
	help      bool
}

// arrange lets options go anywhere and commands be in any letter case. urfave/cli
// reads an option only straight after the command that defines it.
func arrange(app *cli.App, args []string) ([]string, error) {
	root := &cli.Command{Name: app.Name, Flags: append(slices.Clone(app.Flags), cli.VersionFlag), Subcommands: app.Commands}
	line := commandLine{path: []*cli.Command{root}, help: len(args) == 0}
	if err := line.read(args); err != nil {
		return nil, err
	}
	var arranged []string
	for _, command := range line.path[1:] {
		arranged = append(arranged, command.Name)
	}
	if line.help {
		return append(arranged, "--help"), nil
	}
	for _, given := range slices.Backward(line.options) {
		depth, flag := findFlag(line.path, given.name)
		if flag == cli.VersionFlag {
			return []string{given.text}, nil
		}
		if flag == nil {
			return nil, line.unknownOption(given.name, line.path)
		}
		if err := given.check(flag); err != nil {
			return nil, err
		}
		// Going backwards, and straight after its command's name, keeps the options in order.
		at := 0
		for seen := 0; seen < depth; at++ {
			if !strings.HasPrefix(arranged[at], "-") {
				seen++
			}
		}
		arranged = slices.Insert(arranged, at, given.text)
	}
	if line.last().Action == nil {
		return nil, line.mistake("a command is missing")
	}
	return append(append(arranged, "--"), line.arguments...), nil
}

func (l *commandLine) last() *cli.Command { return l.path[len(l.path)-1] }

func (l *commandLine) read(args []string) error {
	for len(args) > 0 {
		word := args[0]
		args = args[1:]
		if word == "--" {
			l.arguments = append(l.arguments, args...)
			return nil
		}
		if !optionPattern.MatchString(word) {
			if err := l.readWord(word); err != nil {
				return err
			}
			continue
		}
		name, _, hasValue := strings.Cut(strings.TrimLeft(word, "-"), "=")
		if !hasValue && l.takesValue(name) {
			if len(args) == 0 {
				return l.mistake("--" + name + " needs a value")
			}
			word, args = word+"="+args[0], args[1:]
		}
		l.help = l.help || slices.Contains(cli.HelpFlag.Names(), name)
		l.options = append(l.options, option{name: name, text: word})
	}
	return nil
}

func (l *commandLine) readWord(word string) error {
	name, command := strings.ToLower(word), l.last()
	switch {
	case len(l.arguments) == 0 && command.Command(name) != nil:
		l.path = append(l.path, command.Command(name))
	case command.Action != nil:
		l.arguments = append(l.arguments, word)
	case name == "help" || name == "h":
		l.help = true
	default:
		// A stray word is most likely the value of an unknown option, which may be a password.
		for _, given := range l.options {
			if l.flagSoFar(given.name) == nil {
				return l.unknownOption(given.name, l.possible())
			}
		}
		var known []string
		for _, next := range command.Subcommands {
			known = append(known, next.Name)
		}
		return l.mistake("unknown command " + strconv.Quote(word) + suggestion(name, known))
	}
	return nil
}

// possible is the commands that may follow, and then those that have been named.
func (l *commandLine) possible() []*cli.Command {
	return append(withDescendants(l.last().Subcommands), l.path...)
}

func (l *commandLine) flagSoFar(name string) cli.Flag {
	_, flag := findFlag(l.possible(), name)
	return flag
}

func (l *commandLine) takesValue(name string) bool {
	flag, ok := l.flagSoFar(name).(cli.DocGenerationFlag)
	return ok && flag.TakesValue()
}

func (l *commandLine) unknownOption(name string, commands []*cli.Command) error {
	var known []string
	for _, command := range commands {
		for _, flag := range command.Flags {
			known = append(known, "--"+flag.Names()[0])
		}
	}
	return l.mistake("unknown option --" + name + suggestion("--"+name, known))
}

// suggestion names the known word that a typed one is a slip for, if there is one.
func suggestion(typed string, known []string) string {
	text, least := "", worstSlip+1
	for _, word := range known {
		if distance := levenshtein.ComputeDistance(typed, word); distance < least {
			text, least = " (did you mean "+word+"?)", distance
		}
	}
	return text
}

func (l *commandLine) mistake(what string) error {
	help := []string{l.path[0].Name, "help"}
	for _, command := range l.path[1:] {
		help = append(help, command.Name)
	}
	return usageError("%s: see %s", what, strings.Join(help, " "))
}

// findFlag returns the last of the commands to define an option, and the definition.
func findFlag(commands []*cli.Command, name string) (int, cli.Flag) {
	for i, command := range slices.Backward(commands) {
		for _, flag := range command.Flags {
			if slices.Contains(flag.Names(), name) {
				return i, flag
			}
		}
	}
	return 0, nil
}

func withDescendants(commands []*cli.Command) []*cli.Command {
	all := slices.Clone(commands)
	for _, command := range commands {
		all = append(all, withDescendants(command.Subcommands)...)
	}
	return all
}
