//! Properties of the wire format, over seeded random messages and bytes.

use bsup::*;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

/// A frame as the decoder yields it.
type Frame = (Kind, Slot, Vec<u8>);

const DATA: [Kind; 4] = [Kind::Text, Kind::Stdin, Kind::Stdout, Kind::Stderr];

fn slot() -> impl Strategy<Value = Slot> {
    select(Vec::from_iter(Slot::all()))
}

/// Any number, with the edges as likely as the middle.
fn number() -> impl Strategy<Value = u64> {
    prop_oneof![0..3_u64, 0..u64::MAX, Just(u64::MAX)]
}

fn keep() -> impl Strategy<Value = Keep> {
    prop_oneof![
        Just(Keep::All),
        (0..1_u64 << 62).prop_map(Keep::Limit),
        (0..1_u64 << 62).prop_map(Keep::Head),
        (0..=MAX_TAIL).prop_map(Keep::Tail),
    ]
}

fn run_id() -> impl Strategy<Value = RunId> {
    (any::<JobId>(), number()).prop_map(|(job, number)| RunId { job, number })
}

prop_compose! {
    fn request()(
        (action, environment) in (select(Action::ALL), select(Environment::ALL)),
        text_len in 0..=MAX_TEXT as u32,
        after in option::of(slot()),
        [timeout_ms, cpu_ms] in [option::of(number()), option::of(number())],
        [grace_ms, drain_ms] in [number(), number()],
        ([stdout, stderr], id, digest) in ([keep(), keep()], option::of(run_id()), any::<Option<Digest>>()),
        [max_procs, mode] in any::<[Option<u32>; 2]>(),
        [uid, gid] in [option::of(0..u32::MAX), option::of(0..u32::MAX)],
        [after_success, kill_leftovers, detached] in any::<[bool; 3]>(),
        [merge, pty_input, pty_output] in any::<[bool; 3]>(),
    ) -> Request {
        Request {
            action, text_len, after, after_success, timeout_ms, grace_ms, drain_ms, kill_leftovers,
            detached, environment, stdout, stderr, id, digest, merge, pty_input, pty_output, cpu_ms,
            max_procs, uid, gid, mode, ..Request::default()
        }
    }
}

fn ending() -> impl Strategy<Value = Ending> {
    prop_oneof![
        any::<u8>().prop_map(Ending::Exited),
        (1..=127_u8).prop_map(Ending::Signaled),
        select(Stop::ALL).prop_map(Ending::Stopped),
        (select(Step::ALL), any::<u16>()).prop_map(|(step, errno)| Ending::Failed(step, errno)),
        Just(Ending::Skipped),
        select(Doubt::ALL).prop_map(Ending::Unknown),
    ]
}

prop_compose! {
    fn finished()(
        ending in ending(),
        (evicted, survivors, dropped) in any::<(bool, Option<u32>, [u64; 2])>(),
        [wall_us, cpu_us, max_rss_kib, input_read] in any::<[u64; 4]>(),
        [killed, left_running, file_mode] in any::<[u32; 3]>(),
        names in vec(any::<u8>(), 0..=Names::new().capacity()),
    ) -> Finished {
        Finished {
            ending, evicted, wall_us, cpu_us, max_rss_kib, killed, left_running, survivors,
            dropped, input_read, file_mode, names: Names::from_slice(&names).unwrap(),
            ..Finished::default()
        }
    }
}

/// Some of a frame's own bytes, so that data looks like protocol.
fn data() -> impl Strategy<Value = &'static [u8]> {
    const BYTES: &[u8] = b"\0\xb5bsup\r\n\0\0\0\0\0\0\x0e\0\xff\xff\xff\xff\0\0\x0b\0text";
    (0..BYTES.len()).prop_map(|start| &BYTES[start..])
}

fn to_shim() -> impl Strategy<Value = ToShim<'static>> {
    prop_oneof![
        (
            any::<(u16, Option<Nonce>, u32)>(),
            option::of(number()),
            number()
        )
            .prop_map(
                |((version, resume, count), lease_ms, return_ms)| ToShim::Hello(Hello {
                    version,
                    lease_ms,
                    return_ms,
                    resume,
                    generation: count.into(),
                    lane: count as u8,
                })
            ),
        select(
            &[
                ToShim::Heartbeat,
                ToShim::Ping,
                ToShim::StdinEnd,
                ToShim::Release,
                ToShim::Goodbye,
                ToShim::Lanes(0b101)
            ][..]
        ),
        request().prop_map(ToShim::Open),
        data().prop_map(ToShim::Text),
        data().prop_map(ToShim::Stdin),
        (select(Stream::ALL), number(), number()).prop_map(|(stream, offset, extra)| {
            ToShim::Credit {
                stream,
                offset,
                extra,
            }
        }),
        any::<bool>().prop_map(|now| ToShim::Cancel { now }),
        any::<u8>().prop_map(ToShim::Signal),
    ]
}

fn to_controller() -> impl Strategy<Value = ToController<'static>> {
    prop_oneof![
        select(vec![ToController::Heartbeat, ToController::Closing]),
        (select(Stream::ALL), data()).prop_map(|(stream, data)| ToController::Output(stream, data)),
        number().prop_map(ToController::StdinCredit),
        number().prop_map(ToController::StdinFrom),
        number().prop_map(ToController::Started),
        (select(Stream::ALL), number()).prop_map(|(stream, at)| ToController::Skip(stream, at)),
        any::<bool>().prop_map(|resumed| ToController::Welcome { resumed }),
        any::<bool>().prop_map(|unrecorded| ToController::Held { unrecorded }),
        finished().prop_map(ToController::Finished),
    ]
}

fn encoded(encode: impl FnOnce(&mut dyn FnMut([u8; HEADER_LEN], &[u8]))) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(&mut |header, payload| bytes = [&header, payload].concat());
    bytes
}

/// The bytes of a frame in either direction.
fn frame() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        (to_shim(), slot()).prop_map(|(message, slot)| encoded(|sink| message.encode(slot, sink))),
        (to_controller(), slot())
            .prop_map(|(message, slot)| encoded(|sink| message.encode(slot, sink))),
    ]
}

/// The frames in `chunks`, with data a byte a frame, and whether they were well formed.
fn decode<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Frame>, bool) {
    let (mut decoder, mut frames) = (Decoder::default(), Vec::new());
    for mut chunk in chunks {
        while let Some(piece) = decoder.next(&mut chunk).transpose() {
            let Ok(Piece {
                kind,
                slot,
                payload,
            }) = piece
            else {
                return (frames, false);
            };
            match DATA.contains(&kind) {
                true => frames.extend(payload.iter().map(|&byte| (kind, slot, vec![byte]))),
                false => frames.push((kind, slot, payload.to_vec())),
            }
        }
    }
    (frames, true)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_message_to_the_shim_arrives_as_sent_and_only_there(message in to_shim(), slot in slot()) {
        let (bytes, mut decoder) = (encoded(|sink| message.encode(slot, sink)), Decoder::default());
        let mut rest = &bytes[..];
        let piece = decoder.next(&mut rest).unwrap().unwrap();
        prop_assert_eq!((piece.slot, ToShim::decode(piece), rest), (slot, Ok(message), &[][..]));
        prop_assert_eq!(ToController::decode(piece).is_ok(), message == ToShim::Heartbeat);
    }

    #[test]
    fn a_message_to_the_controller_arrives_as_sent_and_only_there(message in to_controller(), slot in slot()) {
        let (bytes, mut decoder) = (encoded(|sink| message.encode(slot, sink)), Decoder::default());
        let mut rest = &bytes[..];
        let piece = decoder.next(&mut rest).unwrap().unwrap();
        prop_assert_eq!(ToShim::decode(piece).is_ok(), message == ToController::Heartbeat);
        prop_assert_eq!((piece.slot, ToController::decode(piece), rest), (slot, Ok(message), &[][..]));
    }

    #[test]
    fn the_split_of_a_stream_changes_nothing(
        frames in vec(frame(), 0..8),
        noise in vec(any::<u8>(), 0..12),
        size in prop_oneof![Just(1), 1..300_usize],
    ) {
        let stream = [frames.concat(), noise].concat();
        let split = decode(stream.chunks(size));
        prop_assert_eq!(&split, &decode([&stream[..]]));
        let apart: Vec<_> = frames.iter().flat_map(|frame| decode([&frame[..]]).0).collect();
        prop_assert!(split.0.starts_with(&apart));
    }

    #[test]
    fn a_control_frame_that_is_cut_short_yields_nothing(frame in frame(), cut in any::<Index>()) {
        let (frames, sound) = decode([&frame[..cut.index(frame.len())]]);
        prop_assert!(sound && frames.iter().all(|(kind, ..)| DATA.contains(kind)));
    }

    #[test]
    fn a_header_is_refused_as_soon_as_it_passes_a_bound(
        len in prop_oneof![0..2_u32, 999..1003_u32, (1_u32 << 20) - 1..(1 << 20) + 2, any::<u32>()],
        slot in prop_oneof![0..130_u16, any::<u16>()],
        kind in prop_oneof![0..25_u16, any::<u16>()],
    ) {
        let header = [&len.to_le_bytes()[..], &slot.to_le_bytes(), &kind.to_le_bytes()].concat();
        let lengths = if [5, 6, 11, 12].contains(&kind) { 1..=1 << 20 } else { 0..=1000 };
        let sound = lengths.contains(&len) && slot < 128 && (1..=23).contains(&kind);
        prop_assert_eq!(decode([&header[..]]).1, sound);
    }

    #[test]
    fn a_damaged_payload_is_refused_or_means_something_that_can_be_said(
        frame in frame(),
        (at, byte) in any::<(Index, u8)>(),
        longer_by in -9..9_isize,
    ) {
        let mut decoder = Decoder::default();
        let whole = decoder.next(&mut &frame[..]).unwrap().unwrap();
        let mut payload = [whole.payload, &[0; 9]].concat();
        let at = at.index(payload.len());
        payload[at] = byte;
        for len in [whole.payload.len(), whole.payload.len().saturating_add_signed(longer_by)] {
            let piece = Piece { payload: &payload[..len], ..whole };
            if let Ok(message) = ToShim::decode(piece) {
                let again = encoded(|sink| message.encode(piece.slot, sink));
                let read = ToShim::decode(Piece { payload: &again[HEADER_LEN..], ..piece });
                prop_assert!(matches!(message, ToShim::OpenUnknown(_)) || read == Ok(message));
            }
            if let Ok(message) = ToController::decode(piece) {
                let again = encoded(|sink| message.encode(piece.slot, sink));
                prop_assert_eq!(ToController::decode(Piece { payload: &again[HEADER_LEN..], ..piece }), Ok(message));
            }
        }
    }

    #[test]
    fn a_field_that_is_not_known_is_never_skipped(frame in frame(), tag in 200..=u8::MAX) {
        let mut decoder = Decoder::default();
        let whole = decoder.next(&mut &frame[..]).unwrap().unwrap();
        prop_assume!(!DATA.contains(&whole.kind));
        let payload = [whole.payload, &[tag, 1, 0, 1]].concat();
        let piece = Piece { payload: &payload, ..whole };
        let refusal = if whole.kind == Kind::Open { Ok(ToShim::OpenUnknown(tag)) } else { Err(Malformed) };
        prop_assert_eq!((ToShim::decode(piece), ToController::decode(piece)), (refusal, Err(Malformed)));
    }

    #[test]
    fn the_largest_receipt_fits_and_any_damage_to_it_is_noticed(id in run_id(), result in finished(), at in any::<Index>()) {
        let most = Some(u64::MAX);
        let result = Finished {
            started_at_ms: most, lengths: [u64::MAX; 2], file: Some(FileChange::Torn), followed: true,
            unrecorded: true, outlived: u32::MAX, ..result
        };
        let receipt = Receipt {
            id, job: [b'j'; 64].into(), label: [b'l'; 512].into(), digest: Some([1; 16]), boot: [2; 16],
            shim: ShimId(u64::MAX), started_at_ms: most, result: Some(result),
        };
        let mut bytes = receipt.encode();
        prop_assert_eq!(Receipt::decode(&bytes), Ok(receipt));
        let at = at.index(12 + usize::from(u16::from_le_bytes([bytes[6], bytes[7]])));
        prop_assert_eq!(Receipt::decode(&bytes[..at]), Err(Malformed));
        bytes[at] ^= 1;
        prop_assert_eq!(Receipt::decode(&bytes), Err(Malformed));
    }

    #[test]
    fn text_yields_its_whole_strings_and_no_part_of_one(
        strings in vec((select(Field::ALL), vec(1..=u8::MAX, 0..20)), 0..8),
        cut in any::<Index>(),
    ) {
        let text: Vec<_> = strings.iter().flat_map(|(field, bytes)| [&[*field as u8], &bytes[..], &[0]].concat()).collect();
        for text in [&text[..], &text[..cut.index(text.len() + 1)]] {
            let read: Vec<_> = fields(text).map(|(field, string)| (field, string.to_bytes().to_vec())).collect();
            prop_assert_eq!(&read, &strings[..text.iter().filter(|&&byte| byte == 0).count()]);
        }
    }

    #[test]
    fn a_sentinel_is_read_only_when_whole((version, cpu, nonce) in any::<(u16, u8, Nonce)>(), at in any::<Index>()) {
        let sentinel = Sentinel { version, cpu, nonce };
        let mut bytes = sentinel.encode();
        prop_assert_eq!(Sentinel::decode(&bytes), Some(sentinel));
        prop_assert_eq!(Sentinel::decode(&bytes[..at.index(Sentinel::LEN)]), None);
        bytes[at.index(Sentinel::MAGIC.len())] ^= 1;
        prop_assert_eq!(Sentinel::decode(&bytes), None);
    }
}
