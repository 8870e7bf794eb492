//! The codec, in both directions: the split changes nothing, and a message survives being encoded
//! again.
#![no_main]

use bsup::{Decoder, Kind, Piece, Sentinel, Slot, ToController, ToShim, fields, header};

/// The pieces of a stream, with adjacent data joined, and whether it was well formed.
fn decode(stream: &[u8], split: usize) -> (Vec<(Kind, Slot, Vec<u8>)>, bool) {
    let (mut decoder, mut pieces) = (Decoder::default(), Vec::<(_, _, Vec<u8>)>::new());
    for mut chunk in stream.chunks(split) {
        while let Some(piece) = decoder.next(&mut chunk).transpose() {
            let Ok(piece) = piece else {
                return (pieces, false);
            };
            assert_round_trip(piece);
            let data = [Kind::Text, Kind::Stdin, Kind::Stdout, Kind::Stderr].contains(&piece.kind);
            match pieces.last_mut() {
                Some((kind, slot, bytes)) if data && (*kind, *slot) == (piece.kind, piece.slot) => {
                    bytes.extend_from_slice(piece.payload)
                }
                _ => pieces.push((piece.kind, piece.slot, piece.payload.to_vec())),
            }
        }
        assert!(chunk.is_empty());
    }
    (pieces, true)
}

/// The bytes may differ, since a number may be padded and a default may be spelled out.
fn assert_round_trip(piece: Piece) {
    let header_of = |payload: &[u8]| header(piece.kind, piece.slot, payload.len());
    if let Ok(message) = ToShim::decode(piece)
        // This stands for a request that was not understood, and keeps only one tag of it.
        && !matches!(message, ToShim::OpenUnknown(_))
    {
        message.encode(piece.slot, &mut |header, payload| {
            let again = ToShim::decode(Piece { payload, ..piece });
            assert_eq!((header, again), (header_of(payload), Ok(message)));
        });
    }
    if let Ok(message) = ToController::decode(piece) {
        message.encode(piece.slot, &mut |header, payload| {
            let again = ToController::decode(Piece { payload, ..piece });
            assert_eq!((header, again.as_ref()), (header_of(payload), Ok(&message)));
        });
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&split, stream)) = bytes.split_first() else {
        return;
    };
    assert_eq!(
        decode(stream, usize::from(split) + 1),
        decode(stream, usize::MAX)
    );
    let text = fields(stream)
        .flat_map(|(field, string)| [&[field as u8], string.to_bytes_with_nul()].concat());
    assert!(stream.starts_with(&text.collect::<Vec<_>>()));
    if let Some(sentinel) = Sentinel::decode(stream) {
        assert!(stream.starts_with(&sentinel.encode()));
    }
});
