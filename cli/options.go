package cli

import (
	"log/slog"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/rabbit-qps/rabbit-qps/config"
)

// globalOptionsOnly is the help of a command that has no options of its own.
const globalOptionsOnly = "It takes the global options, of which --connection is required: see rabbit-qps help."

// globalOptions are all text, so that config is the one place that reads them.
func globalOptions() []cli.Flag {
	text := func(name, usage, absent string) cli.Flag {
		return &cli.StringFlag{Name: name, Usage: usage, DefaultText: absent, EnvVars: variableFor(name)}
	}
	return []cli.Flag{
		&cli.StringSliceFlag{
			Name: "connection", EnvVars: []string{"RABBIT_CONN_STRING"},
			Usage: "the broker's amqp:// or amqps:// `URL`; repeat it for a cluster's nodes",
		},
		&cli.StringSliceFlag{
			Name: "management", EnvVars: []string{"MANAGEMENT_CONN_STRING"},
			Usage: "the management API's `URL`", DefaultText: "the connection's host on 15672, or 15671 with TLS",
		},
		text("username-file", "read the user's name from `FILE`", ""),
		text("password-file", "read the password from `FILE`", ""),
		text("ca-file", "trust the authorities in this PEM `FILE`", "the system's"),
		text("cert-file", "present the client certificate in this PEM `FILE`", ""),
		text("key-file", "the client certificate's key, as a PEM `FILE`", ""),
		text("namespace", "use the independent installation `NAME`, whose names begin qps.NAME_", ""),
		text("queue-type", "the `TYPE` of queues to make: auto, classic or quorum", config.Auto),
		text("rules", "apply the rules in `FILE`", ""),
		text("listen", "serve the dashboard, metrics and health checks on `ADDRESS`", "no port"),
		text("max-message-size", "split a combined batch at `SIZE`", config.DefaultMaxMessageSize),
		text("max-key-queues", "give at most `N` deep backlogs a queue of their own", config.DefaultMaxKeyQueues),
		text("keep-sent", "keep the last `N` released messages for peek --sent", config.DefaultKeepSent),
		text("log-level", "log from `LEVEL`: debug, info, warn or error", "info"),
		text("log-format", "log in `FORMAT`: text or json", "text"),
	}
}

// variableFor returns an option's EnvVars: --queue-type has QPS_QUEUE_TYPE.
func variableFor(name string) []string {
	return []string{"QPS_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))}
}

// configFrom checks the global options, of which --connection is required.
func configFrom(c *cli.Context) (config.Config, error) {
	cfg, err := config.New(config.Options{
		Connection:     c.StringSlice("connection"),
		Management:     c.StringSlice("management"),
		UsernameFile:   c.String("username-file"),
		PasswordFile:   c.String("password-file"),
		CAFile:         c.String("ca-file"),
		CertFile:       c.String("cert-file"),
		KeyFile:        c.String("key-file"),
		Namespace:      c.String("namespace"),
		QueueType:      c.String("queue-type"),
		Rules:          c.String("rules"),
		Listen:         c.String("listen"),
		MaxMessageSize: c.String("max-message-size"),
		MaxKeyQueues:   c.String("max-key-queues"),
		KeepSent:       c.String("keep-sent"),
		Version:        c.App.Version,
	})
	if err != nil {
		return config.Config{}, wrongUsage{err}
	}
	return cfg, nil
}

// loggerFrom returns a logger on standard error.
func loggerFrom(c *cli.Context) (*slog.Logger, error) {
	log, err := config.NewLogger(c.App.ErrWriter, c.String("log-level"), c.String("log-format"))
	if err != nil {
		return nil, wrongUsage{err}
	}
	return log, nil
}

// setUp returns what a command needs that takes no arguments, uses the broker and logs.
func setUp(c *cli.Context) (config.Config, *slog.Logger, error) {
	if err := expectArgs(c, 0, 0); err != nil {
		return config.Config{}, nil, err
	}
	log, err := loggerFrom(c)
	if err != nil {
		return config.Config{}, nil, err
	}
	cfg, err := configFrom(c)
	return cfg, log, err
}
