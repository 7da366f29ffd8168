package page

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/ebb/ebb/internal/weblogin"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/bus"
)

const (
	interval = time.Second
	// queriesPerSecond limits the load that browsers can put on the coordinator. A query beyond it waits for up to maxTurnWait.
	queriesPerSecond = 32
	maxTurnWait      = 2 * interval
)

var errTooManyViews = fmt.Errorf("the page has too many viewers: one process of ebb updates %d different views each second, which is the limit", queriesPerSecond)

// answers gets overviews from the coordinator. Viewers with the same session and view share one query in each interval.
type answers struct {
	turns *rate.Limiter

	mu      sync.Mutex
	byQuery map[query]func() []byte
	since   time.Time
}

type query struct {
	session *weblogin.Session
	view    view
}

func newAnswers() *answers {
	return &answers{turns: rate.NewLimiter(queriesPerSecond, queriesPerSecond)}
}

// latest returns an encoded overview, or else an encoded problem.
func (a *answers) latest(q query) []byte { return a.shared(q)() }

func (a *answers) shared(q query) func() []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Since(a.since) >= interval*9/10 {
		a.byQuery, a.since = map[query]func() []byte{}, time.Now()
	}
	if a.byQuery[q] == nil {
		a.byQuery[q] = sync.OnceValue(func() []byte { return a.ask(q) })
	}
	return a.byQuery[q]
}

// ask queries the coordinator with the viewer's own login.
func (a *answers) ask(q query) []byte {
	turn, cancelTurn := context.WithTimeout(context.Background(), maxTurnWait)
	defer cancelTurn()
	if a.turns.Wait(turn) != nil {
		return problem(errTooManyViews)
	}
	ctx, done := q.session.Call(context.Background(), wire.Overview)
	defer done()
	limited, cancel := context.WithTimeout(ctx, 2*interval)
	defer cancel()
	reply, err := q.session.NATS.RequestMsgWithContext(limited, q.view.message())
	switch {
	case err == nil:
		return reply.Data
	case errors.Is(context.Cause(ctx), nats.ErrPermissionViolation):
		return problem(errors.New("NATS does not let this login ask " + wire.Overview + "; a NATS of your own needs the accounts.conf of this release"))
	default:
		return problem(cmp.Or(context.Cause(ctx), bus.ErrNoCoordinator))
	}
}

func problem(err error) []byte {
	data, _ := json.Marshal(map[string]string{"problem": err.Error()})
	return data
}
