package rules

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

// BenchmarkApply runs 40 rules of 10 conditions, all 400 of which are evaluated:
// the first nine of each rule hold, and the tenth holds in the last rule alone.
func BenchmarkApply(b *testing.B) {
	const common = `headers.plan == "free" and headers.temp >= %[1]d and headers.size < 1%[1]d00 and headers.region in ["eu", "r%[1]d"] and ` +
		`"user" in headers and priority <= %[1]d and time.hour >= 0 and `
	for _, c := range []struct{ name, terms string }{
		{"comparisons", `routing_key != "q%[1]d" and body_size > %[1]d`},
		{"patterns", `topic(routing_key, "orders.*.#") and lower(headers.user) matches "^(ann|u%[1]d)"`},
		{"arithmetic", `headers.temp * 1.8 + 32 > %[1]d and len(headers.user) < 1%[1]d`},
	} {
		b.Run(c.name, func(b *testing.B) {
			content := "rules:\n"
			for i := range 40 {
				content += fmt.Sprintf("  - name: r%[1]d\n    if: "+common+c.terms+" and headers.tier == %[1]d\n    then: {key: headers.user, rate: 10/s}\n", i)
			}
			set := mustParse(b, content)
			d := &amqp.Delivery{RoutingKey: "orders.eu.new", Body: make([]byte, 256), Headers: amqp.Table{
				"qps-key": "k", "plan": "free", "temp": 40.5, "size": "12", "region": []byte("eu"), "user": "Ann", "tier": int32(39),
			}}
			require.Equal(b, "Ann", set.Apply(d, fridayNight, nil).Set["qps-key"])
			b.ReportAllocs()
			for b.Loop() {
				set.Apply(d, fridayNight, nil)
			}
		})
	}
}
