//! The shims that this build embeds.

use bsup_host::Shims;

#[test]
fn each_embedded_shim_fits_in_48_kib() {
    let shims = Shims::default();
    assert!(shims.iter().count() > 0);
    for (cpu, image) in shims.iter() {
        println!("{cpu}: {} bytes", image.len());
        assert!(image.len() <= 48 * 1024, "{cpu}: {} bytes", image.len());
    }
}
