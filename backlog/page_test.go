package backlog

import (
	"bytes"
	"encoding/binary"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/rabbit-qps/rabbit-qps/qps"
)

// These are what testdata/page2.bin holds. Never edit them, or it.
const samplePageID, samplePageStep = 1<<50 + 9, -90 * time.Second

func samplePageEntries() []Entry {
	const noon = qps.Time(1_800_000_000 * time.Second)
	return []Entry{
		{
			ID: 1 << 50, Key: "acme \xff", Serial: 0xff80_0000_0000_0007, Joined: noon, Expires: noon + 1, Wake: noon + 2,
			Payload: Payload{Head: []byte("head"), Body: bytes.Repeat([]byte("body "), 100), Persistent: true},
		},
		{ID: 1<<50 + 1, Key: "delayed", Joined: noon + 3, Wake: qps.Never, Payload: Payload{Head: []byte{0}, Body: []byte{}}},
	}
}

func pageDataOf(entries []Entry, withBody bool) []byte {
	var packed []byte
	for _, e := range entries {
		packed = appendEntry(packed, &e, withBody)
	}
	return new(pageCodec).encode(samplePageID, samplePageStep, packed)
}

func pageEntriesOf(p openPage) []Entry {
	entries := []Entry{}
	for e := (Entry{}); p.next(&e); {
		entries = append(entries, e)
	}
	return entries
}

func TestPageOfFormat2Opens(t *testing.T) {
	data, err := os.ReadFile("testdata/page2.bin")
	require.NoError(t, err)
	opened, err := new(pageCodec).decode(Page{Data: data})
	require.NoError(t, err)
	require.Equal(t, uint64(samplePageID), opened.id)
	require.Equal(t, samplePageStep, opened.step)
	require.Equal(t, samplePageEntries(), pageEntriesOf(opened))
}

func TestPageRoundTripsThroughAReusedCodec(t *testing.T) {
	anyBytes := rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) []byte { return append([]byte{}, b...) })
	anyTime := rapid.Make[qps.Time]()
	anyEntry := rapid.Custom(func(t *rapid.T) Entry {
		return Entry{
			ID: rapid.Uint64().Draw(t, "id"), Key: "k" + string(anyBytes.Draw(t, "key")), Serial: rapid.Uint64().Draw(t, "serial"),
			Joined: anyTime.Draw(t, "joined"), Expires: anyTime.Draw(t, "expires"), Wake: anyTime.Draw(t, "wake"),
			Payload: Payload{anyBytes.Draw(t, "head"), anyBytes.Draw(t, "body"), rapid.Bool().Draw(t, "persistent")},
		}
	})
	checkModelSeeded(t, func(t *rapid.T) {
		var codec pageCodec
		pages := rapid.SliceOfN(rapid.SliceOfN(anyEntry, 1, 20), 1, 4).Draw(t, "pages")
		var stored []Page
		for i, entries := range pages {
			var packed []byte
			for _, e := range entries {
				before := len(packed)
				packed = appendEntry(packed, &e, true)
				require.Len(t, packed, before+e.size())
			}
			stored = append(stored, Page{Data: codec.encode(uint64(i), 0, packed)})
		}
		for i, p := range stored {
			opened, err := codec.decode(p)
			require.NoError(t, err)
			require.Equal(t, uint64(i), opened.id)
			require.Equal(t, pages[i], pageEntriesOf(opened))
		}
	})
}

func TestLonePageHasItsBodyBesideIt(t *testing.T) {
	for _, body := range [][]byte{{}, bytes.Repeat([]byte{7}, 2*maxEntriesBytes)} {
		entries := samplePageEntries()[:1]
		entries[0].Body = body
		data := pageDataOf(entries, false)
		require.Less(t, len(data), 100)
		opened, err := new(pageCodec).decode(Page{Data: data, Body: body, Lone: true})
		require.NoError(t, err)
		require.Equal(t, entries, pageEntriesOf(opened))
	}
}

func TestPageOfANewerFormatIsRefused(t *testing.T) {
	data := pageDataOf(samplePageEntries(), true)
	data[0]++
	_, err := new(pageCodec).decode(Page{Data: data})
	require.ErrorIs(t, err, ErrNewer)
	require.ErrorContains(t, err, "format 3")
}

func TestPageThatIsDamagedIsRefused(t *testing.T) {
	whole, entry := pageDataOf(samplePageEntries(), true), appendEntry(nil, &samplePageEntries()[0], true)
	damaged := [][]byte{
		append([]byte{1}, whole[1:]...),
		pageDataOf([]Entry{{ID: 1}}, true), // no key
		binary.AppendUvarint(slices.Clone(whole[:pageHeader]), 1<<31),
	}
	for n := range whole {
		damaged = append(damaged, whole[:n])
	}
	for n := 1; n < len(entry); n++ {
		damaged = append(damaged, new(pageCodec).encode(1, 0, entry[:n]))
	}
	for _, data := range damaged {
		_, err := new(pageCodec).decode(Page{Data: data})
		require.ErrorIs(t, err, errNotAPage, "%x", data)
	}
}

func FuzzPage(f *testing.F) {
	f.Add(pageDataOf(samplePageEntries(), true))
	f.Add(appendEntry(nil, &samplePageEntries()[1], true))
	f.Fuzz(func(t *testing.T, input []byte) {
		// Few changes get past the compression, so the input is also tried inside it.
		for _, data := range [][]byte{input, new(pageCodec).encode(1, 0, input)} {
			opened, err := new(pageCodec).decode(Page{Data: data})
			if err != nil {
				continue
			}
			entries := pageEntriesOf(opened)
			again, err := new(pageCodec).decode(Page{Data: pageDataOf(entries, true)})
			require.NoError(t, err)
			require.Len(t, again.entries, len(opened.entries))
			require.Equal(t, entries, pageEntriesOf(again))
		}
	})
}
