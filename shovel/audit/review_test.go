package audit

import (
	"cmp"
	"encoding/json"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/mgmt"
)

func policyOf(name, pattern string, priority int, definition string) mgmt.Policy {
	p := mgmt.Policy{Name: name, Pattern: pattern, Priority: priority, ApplyTo: "all"}
	if err := json.Unmarshal([]byte(definition), &p.Definition); err != nil {
		panic(err)
	}
	return p
}

func TestWhichPoliciesDrop(t *testing.T) {
	type list = []mgmt.Policy
	all := func(definition string) list { return list{policyOf("p", ".*", 0, definition)} }
	ttl := policyOf("p", ".*", 0, `{"message-ttl": 5000}`)
	onExchanges := ttl
	onExchanges.ApplyTo = "exchanges"
	fiveSeconds, p, operatorP := Limits{MessageTTL: 5 * time.Second}, []string{`policy "p"`}, []string{`operator policy "p"`}
	for name, c := range map[string]struct {
		queueType           string
		policies, operators list
		limits              Limits
		subjects            []string
	}{
		"none":                 {},
		"the shorter of two":   {policies: all(`{"message-ttl": 9000, "expires": 1000}`), operators: list{ttl}, limits: Limits{5 * time.Second, time.Second}, subjects: append(p, operatorP...)},
		"a ttl of 0":           {policies: all(`{"message-ttl": 0}`), limits: Limits{MessageTTL: time.Millisecond}, subjects: p},
		"a ttl of ages":        {policies: all(`{"message-ttl": 1e18}`), limits: Limits{MessageTTL: time.Duration(math.MaxInt64).Truncate(time.Millisecond)}, subjects: p},
		"on exchanges":         {policies: list{onExchanges}},
		"on others' queues":    {policies: list{policyOf("p", `^(?!qps_)`, 0, `{"expires": 1}`)}},
		"on another namespace": {policies: list{policyOf("p", `^qps\.blue_`, 0, `{"expires": 1}`)}},
		"with a lookahead":     {policies: list{policyOf("p", `^(?!amq\.).*`, 0, `{"message-ttl": 5000}`)}, limits: fiveSeconds, subjects: p},
		"on future key queues": {policies: list{policyOf("p", `^qps_key_`, 0, `{"message-ttl": 5000}`)}, limits: fiveSeconds, subjects: p},
		"an unread pattern":    {policies: list{policyOf("p", `(?|q)`, 0, `{"message-ttl": 5000}`)}, limits: fiveSeconds, subjects: p},
		"outranked":            {policies: list{ttl, policyOf("ours", "^qps_", 1, `{"overflow": "reject-publish"}`)}},
		"tied":                 {policies: list{ttl, policyOf("ours", "^qps_", 0, `{"overflow": "reject-publish"}`)}, limits: fiveSeconds, subjects: p},
		"outranked in vain":    {policies: list{ttl, policyOf("ours", "^qps_", 1, `{"queue-mode": "lazy"}`)}, limits: fiveSeconds, subjects: p},
		"outranked in doubt":   {queueType: config.Classic, policies: list{ttl, policyOf("ours", "^qps_", 1, `{"target-group-size": 3}`)}, limits: fiveSeconds, subjects: p},
		"delivery-limit":       {policies: all(`{"delivery-limit": 5}`), subjects: p},
		"no delivery-limit":    {policies: all(`{"delivery-limit": -1}`)},
		"not for classic":      {queueType: config.Classic, policies: all(`{"delivery-limit": 5, "message-ttl": 1}`)},
		"a length alone":       {policies: all(`{"max-length": 5, "dead-letter-exchange": "x"}`)},
		"drop-head":            {policies: all(`{"max-length-bytes": 5, "overflow": "drop-head"}`), subjects: p},
		"drop-head on classic": {queueType: config.Classic, policies: all(`{"max-length": 5, "overflow": "drop-head"}`)},
		"drop-head between":    {policies: all(`{"overflow": "reject-publish-dlx"}`), operators: all(`{"max-length": 5}`), subjects: operatorP},
		"drop-head overruled":  {policies: all(`{"max-length": 5, "overflow": "drop-head"}`), operators: all(`{"overflow": "reject-publish"}`)},
	} {
		t.Run(name, func(t *testing.T) {
			of := Installation{Names: mgmt.NewNames(""), QueueType: cmp.Or(c.queueType, config.Quorum)}
			limits, found := newReview(of, c.policies, c.operators).drops(nil)
			var subjects []string
			for _, p := range found {
				subjects = append(subjects, p.Subject)
			}
			require.Equal(t, c.limits, limits)
			require.Equal(t, c.subjects, subjects)
		})
	}
}

func TestTheMendKeepsHarmlessKeys(t *testing.T) {
	of := Installation{Names: mgmt.NewNames("blue"), Vhost: "o'neil", QueueType: config.Quorum, BrokerVersion: "4.3.1"}
	_, found := newReview(of, []mgmt.Policy{policyOf("p", ".*", 7, `{"expires": 9, "target-group-size": 5, "dead-letter-exchange": "x"}`)}, nil).drops(nil)
	require.Contains(t, found[0].Detail, `expires 9 deletes`)
	require.Contains(t, found[0].Detail, `dead-letter-exchange "x"`)
	require.Equal(t, `rabbitmqctl set_policy -p 'o'"'"'neil' --apply-to queues --priority 8 qps.blue_policy '^qps\.blue_' `+
		`'{"consumer-disconnected-timeout":0,"dead-letter-exchange":"x","overflow":"reject-publish","target-group-size":5}'`, found[0].Mend)
}
